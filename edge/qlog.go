package edge

import (
	"bytes"
	"context"
	"net"
	"net/netip"
	"sync"

	"github.com/quic-go/quic-go"
	"github.com/quic-go/quic-go/qlogwriter"

	"github.com/buzz/buzz/proto"
)

// maxQlog bounds a recording, which is kept in memory so that no reader can slow its connection.
const maxQlog = 32 << 20

// recording is a request for one connection's qlog.
type recording struct {
	from  netip.Addr               // any address, if it is not valid
	began chan qlogwriter.Recorder // has room for the one
	end   context.CancelFunc

	// The encoder's own, until the recorder is closed.
	log  bytes.Buffer
	full bool
}

// Qlog records the next QUIC connection that comes from an address, or from any
// if that is zero, until the connection or ctx ends.
func (srv *Server) Qlog(ctx context.Context, from netip.Addr) ([]byte, error) {
	ctx, end := context.WithCancel(ctx)
	defer end()
	r := &recording{from: from.Unmap(), began: make(chan qlogwriter.Recorder, 1), end: end}
	if !srv.wantedQlog.CompareAndSwap(nil, r) {
		return nil, proto.Errorf(proto.CodeLimit, "another call is waiting for a connection to record")
	}
	<-ctx.Done()
	if srv.wantedQlog.CompareAndSwap(r, nil) {
		return nil, proto.Errorf(proto.CodeNotFound, "no new QUIC or WebTransport connection came to this node in that time")
	}
	_ = (<-r.began).Close() // waits for the encoder; later events are discarded
	return r.log.Bytes(), nil
}

// qlogTrace is asked about every new connection, and gives nil unless it is to be recorded.
func (srv *Server) qlogTrace(ctx context.Context, _ bool, id quic.ConnectionID) qlogwriter.Trace {
	r := srv.wantedQlog.Load()
	if r == nil {
		return nil
	}
	remote, _ := ctx.Value(knockKey{}).(*knock).remote.(*net.UDPAddr)
	if r.from.IsValid() && r.from != remote.AddrPort().Addr().Unmap() || !srv.wantedQlog.CompareAndSwap(r, nil) {
		return nil
	}
	file := qlogwriter.NewConnectionFileSeq(r, false, id)
	go file.Run()
	recorder := file.AddProducer()
	r.began <- recorder
	return &qlogTap{Recorder: recorder, end: r.end}
}

// Write takes the encoder's output. It stops between two records, so that what is kept can be read.
func (r *recording) Write(p []byte) (int, error) {
	if r.log.Len() >= maxQlog && bytes.HasPrefix(p, []byte{qlogwriter.RecordSeparator}) {
		r.full = true
		r.end()
	}
	if r.full {
		return len(p), nil
	}
	return r.log.Write(p)
}

func (*recording) Close() error { return nil }

// qlogTap is the connection's side of a recording, which it may outlive.
type qlogTap struct {
	qlogwriter.Recorder
	end   context.CancelFunc
	first sync.Once
}

// AddProducer is called first by QUIC, whose end is the recording's, and then perhaps by HTTP/3.
func (t *qlogTap) AddProducer() qlogwriter.Recorder {
	p := qlogProducer{t.Recorder, func() {}}
	t.first.Do(func() { p.closed = t.end })
	return p
}

type qlogProducer struct {
	qlogwriter.Recorder
	closed func()
}

func (p qlogProducer) Close() error {
	p.closed()
	return nil
}
