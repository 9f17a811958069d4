package api

import (
	"io"
	"net/http"
	"time"

	"github.com/danielgtaylor/huma/v2"
)

const (
	// BackupPath streams a backup of the embedded store.
	BackupPath = "/v1/backup"
	backupType = "application/gzip"
	// backupStall is how long the reader of a backup may take nothing.
	backupStall = time.Minute
)

func (a *API) registerBackup(to huma.API) {
	answers := responses(to, nil)
	answers["200"].Content = map[string]*huma.MediaType{backupType: {}}
	to.OpenAPI().AddOperation(&huma.Operation{
		OperationID: "backup", Method: http.MethodGet, Path: BackupPath,
		Summary: "Download a backup of the embedded store, for `buzz restore`", Responses: answers,
	})
	a.mux.HandleFunc("GET "+BackupPath, a.serveBackup)
}

func (a *API) serveBackup(w http.ResponseWriter, _ *http.Request) {
	if a.cfg.Backup == nil {
		problemOf(invalid("this node has no embedded store; back up a --store with MongoDB's own tools")).write(w)
		return
	}
	w.Header().Set("Content-Type", backupType)
	if a.cfg.Backup(unhurried{w, http.NewResponseController(w)}) != nil {
		panic(http.ErrAbortHandler) // so that a part is not taken for the whole
	}
}

// unhurried lets an answer take any time, as long as it moves.
type unhurried struct {
	io.Writer
	control *http.ResponseController
}

func (u unhurried) Write(p []byte) (int, error) {
	_ = u.control.SetWriteDeadline(time.Now().Add(backupStall))
	return u.Writer.Write(p)
}
