// Package web embeds the built browser SDK, demo page and console, so that running
// buzz needs only Go. `npm run build` in this folder makes them.
package web

import (
	"embed"
	"io/fs"
)

//go:embed dist
var dist embed.FS

// Files holds buzz.js, the SDK as one ES module, and the two pages' files.
func Files() fs.FS {
	files, _ := fs.Sub(dist, "dist") // fails only for a malformed name
	return files
}
