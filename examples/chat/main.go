// Chat is the backend of a chat with private rooms, and serves its page.
//
// It decides who may be in a room and what may be said there, and it keeps the
// messages. buzz only delivers them.
package main

import (
	"embed"
	"flag"
	"fmt"
	"io/fs"
	"log"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/buzz/buzz/client"
	"github.com/buzz/buzz/web"
)

//go:embed page
var files embed.FS

func main() {
	listen := flag.String("listen", "127.0.0.1:8080", "where to serve the page")
	api := flag.String("api", "http://127.0.0.1:8480", "the URL of buzz's API, whose key is in BUZZ_API_KEY")
	flag.Parse()
	log.Fatal(run(*listen, *api))
}

func run(listen, api string) error {
	buzz, err := client.NewBackend(api, os.Getenv("BUZZ_API_KEY"), client.BackendOptions{OfflineWait: 5 * time.Second})
	if err != nil {
		return fmt.Errorf("check -api and BUZZ_API_KEY: %w", err)
	}
	defer buzz.Close()
	page, err := fs.Sub(files, "page")
	if err != nil {
		return err
	}
	mux := (&server{buzz: buzz, db: newDatabase()}).routes()
	mux.Handle("GET /", http.FileServerFS(page))
	mux.Handle("GET /buzz.js", http.FileServerFS(web.Files()))

	listener, err := net.Listen("tcp", listen)
	if err != nil {
		return err
	}
	fmt.Printf("The chat is at http://%s/\n", listener.Addr())
	return (&http.Server{Handler: http.MaxBytesHandler(mux, 16<<10), ReadTimeout: 10 * time.Second}).Serve(listener)
}
