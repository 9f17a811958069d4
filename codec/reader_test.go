package codec_test

import (
	"bytes"
	"errors"
	"io"
	"reflect"
	"slices"
	"testing"
	"testing/iotest"

	"github.com/buzz/buzz/codec"
	"github.com/buzz/buzz/proto"
)

// chunked gives at most size bytes a read.
type chunked struct {
	io.Reader
	size int
}

func (c chunked) Read(p []byte) (int, error) { return c.Reader.Read(p[:min(len(p), c.size)]) }

// reencode reads src to its end, and encodes the frames again.
func reencode(src io.Reader, limit int) (wire []byte, err error) {
	r := codec.NewReader(src, limit)
	for {
		f, _, err := r.Next()
		if err != nil {
			return wire, err
		}
		wire = codec.Append(wire, f)
	}
}

func canonicalStream(tb testing.TB) (wire []byte) {
	tb.Helper()
	frames, _ := loadVectors(tb)
	for _, v := range frames {
		if !v.DecodeOnly {
			wire = append(wire, v.Hex...)
		}
	}
	return wire
}

func TestStreamSplitAtAnyByte(t *testing.T) {
	wire := canonicalStream(t)
	for at := range wire {
		got, err := reencode(io.MultiReader(bytes.NewReader(wire[:at]), bytes.NewReader(wire[at:])), 4096)
		if !errors.Is(err, io.EOF) || !bytes.Equal(got, wire) {
			t.Fatalf("split at %d: %d of %d bytes, %v", at, len(got), len(wire), err)
		}
	}
}

func TestFramesAroundEachBufferSize(t *testing.T) {
	var wire []byte
	for _, around := range []int{128, 256, 16 << 10, 32 << 10, 128 << 10} {
		for size := around - 10; size <= around+2; size++ {
			wire = codec.Append(wire, &proto.Event{N: 1, Data: bytes.Repeat([]byte{byte(size)}, size)})
			wire = codec.Append(wire, &proto.Ready{})
		}
	}
	for _, size := range []int{61, 256, 1200, 32 << 10, len(wire)} {
		got, err := reencode(iotest.DataErrReader(chunked{bytes.NewReader(wire), size}), 1<<20)
		if !errors.Is(err, io.EOF) || !bytes.Equal(got, wire) {
			t.Errorf("reads of %d: %d of %d bytes, %v", size, len(got), len(wire), err)
		}
	}
}

func TestLimitAndTruncation(t *testing.T) {
	wire := codec.Append(nil, &proto.Reply{Data: make([]byte, 300)})
	body := len(wire) - 2
	if _, err := reencode(bytes.NewReader(wire), body); !errors.Is(err, io.EOF) {
		t.Errorf("at the limit: %v", err)
	}
	if _, err := reencode(bytes.NewReader(wire[:2]), body-1); codeOf(err) != proto.CodeTooLarge {
		t.Errorf("a prefix past the limit: %v", err)
	}
	for end := 1; end < len(wire); end++ {
		if _, err := reencode(bytes.NewReader(wire[:end]), body); codeOf(err) != proto.CodeProtocol {
			t.Fatalf("cut at %d: %v", end, err)
		}
	}
}

// FuzzDecode checks that whatever decodes survives a round trip, in no more bytes.
func FuzzDecode(f *testing.F) {
	frames, malformed := loadVectors(f)
	for _, v := range slices.Concat(frames, malformed) {
		body, _, _ := codec.Split(v.Hex, proto.MaxServerFrame)
		f.Add(body)
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		first, err := new(codec.Decoder).Decode(body)
		if err != nil {
			if codeOf(err) != proto.CodeProtocol {
				t.Fatalf("unexpected kind of error: %v", err)
			}
			return
		}
		wire := codec.Append(nil, first)
		second, _, err := readOne(wire)
		if err != nil || second.Type() != first.Type() || !reflect.DeepEqual(fieldsOf(first), fieldsOf(second)) {
			t.Fatalf("%#v came back as %#v, %v", first, second, err)
		}
		if again, _, _ := codec.Split(wire, proto.MaxServerFrame); len(again) > len(body) {
			t.Fatalf("%x grew to %x", body, again)
		}
	})
}

// FuzzReader checks that how a stream is cut into reads changes nothing.
func FuzzReader(f *testing.F) {
	f.Add(canonicalStream(f), uint8(0))
	_, malformed := loadVectors(f)
	for i, v := range malformed {
		f.Add(append(codec.Append(nil, &proto.Pong{Seq: 1}), v.Hex...), uint8(i))
	}
	f.Fuzz(func(t *testing.T, wire []byte, size uint8) {
		want, wantErr := reencode(bytes.NewReader(wire), 1<<16)
		got, err := reencode(chunked{bytes.NewReader(wire), int(size) + 1}, 1<<16)
		if !bytes.Equal(got, want) || err.Error() != wantErr.Error() {
			t.Fatalf("got %x, %v; want %x, %v", got, err, want, wantErr)
		}
	})
}
