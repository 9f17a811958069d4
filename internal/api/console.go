package api

import (
	"net/http"

	"github.com/buzz/buzz/web"
)

// consolePath is the console's page. Its files hold no data, and need no key.
const consolePath = "/console"

// consolePolicy lets the page run its own script and call this API, and nothing
// else. Trusted types make it an error to treat any text as HTML.
const consolePolicy = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

var consoleFiles = map[string]string{
	consolePath: "console.html", consolePath + "/": "console.html", "/console.js": "console.js", "/console.css": "console.css",
}

func isConsole(r *http.Request) bool {
	return (r.Method == http.MethodGet || r.Method == http.MethodHead) && consoleFiles[r.URL.Path] != ""
}

func serveConsole(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	if r.URL.Path == consolePath+"/" {
		header.Set("Location", ".."+consolePath) // relative, as the page's own links are
		w.WriteHeader(http.StatusFound)
		return
	}
	header.Set("Content-Security-Policy", consolePolicy)
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Referrer-Policy", "no-referrer")
	header.Set("Cross-Origin-Opener-Policy", "same-origin")
	header.Set("Cache-Control", "no-cache")
	http.ServeFileFS(w, r, web.Files(), consoleFiles[r.URL.Path])
}
