//go:build unix

package edge

import (
	"os"
	"sync"
	"time"
)

// pipe is a way to be woken by the network poller.
type pipe struct{ r, w *os.File }

var pipes sync.Pool

// awaitLull returns when the runtime next polls the network. It does so when a
// core has nothing to run, or else after 10 ms.
func awaitLull() {
	p, ok := pipes.Get().(*pipe)
	if !ok {
		r, w, err := os.Pipe()
		if err != nil { // There are no descriptors left.
			time.Sleep(time.Millisecond)
			return
		}
		p = &pipe{r, w}
	}
	if p.bounce() == nil {
		pipes.Put(p)
	}
}

// bounce writes a byte, and waits to be told of it before reading it.
func (p *pipe) bounce() error {
	raw, err := p.r.SyscallConn()
	if err != nil {
		return err
	}
	token, written := []byte{0}, false
	if err := raw.Read(func(uintptr) (done bool) {
		if written {
			return true
		}
		_, err = p.w.Write(token)
		written = true
		return err != nil
	}); err != nil {
		return err
	}
	if err == nil {
		_, err = p.r.Read(token)
	}
	return err
}
