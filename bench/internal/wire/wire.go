// Package wire is the framing of Centrifugo's protobuf protocol and of the bare
// server: a length as a varint, then that many bytes.
package wire

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"time"
)

const (
	// BareALPN names the bare server's protocol. The client opens a stream and
	// sends one frame of topics, split by spaces. The server answers with an
	// empty frame, and then a frame for each event.
	BareALPN = "bare"
	// IdleTimeout outlasts any scenario, so the peers' QUIC needs no keep-alives.
	IdleTimeout = 10 * time.Minute
)

// Append adds a frame to buf.
func Append[T string | []byte](buf []byte, body T) []byte {
	return append(binary.AppendUvarint(buf, uint64(len(body))), body...)
}

// Frames scans the frames of r without copying them.
func Frames(r io.Reader) *bufio.Scanner {
	frames := bufio.NewScanner(r)
	frames.Split(func(data []byte, _ bool) (int, []byte, error) {
		size, n := binary.Uvarint(data)
		if n < 0 {
			return 0, nil, errors.New("a frame's length overflows")
		}
		if n == 0 || uint64(len(data)-n) < size {
			return 0, nil, nil
		}
		end := n + int(size)
		return end, data[n:end], nil
	})
	return frames
}
