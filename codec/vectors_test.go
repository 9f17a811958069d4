package codec_test

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"errors"
	"os"
	"reflect"
	"runtime"
	"testing"
	"time"

	"github.com/buzz/buzz/codec"
	"github.com/buzz/buzz/proto"
)

type hexBytes []byte

func (h *hexBytes) UnmarshalText(text []byte) (err error) {
	*h, err = hex.AppendDecode(nil, text)
	return err
}

type vector struct {
	Name       string
	Hex        hexBytes
	Type       proto.Type
	Fields     []any
	DecodeOnly bool `json:"decode_only"`
	Code       proto.Code
}

func loadVectors(tb testing.TB) (frames, malformed []vector) {
	tb.Helper()
	text, err := os.ReadFile("testdata/vectors.json")
	if err != nil {
		tb.Fatal(err)
	}
	var file struct{ Frames, Malformed []vector }
	if err := json.Unmarshal(text, &file); err != nil || len(file.Malformed) == 0 {
		tb.Fatalf("no vectors: %v", err)
	}
	return file.Frames, file.Malformed
}

// listing collects a frame's fields in the form that encoding/json gives the vectors' own.
type listing []any

func (l *listing) Uint(v *uint64)          { *l = append(*l, float64(*v)) }
func (l *listing) Byte(v *uint8)           { *l = append(*l, float64(*v)) }
func (l *listing) Bool(v *bool)            { *l = append(*l, *v) }
func (l *listing) Millis(v *time.Duration) { *l = append(*l, float64(v.Milliseconds())) }
func (l *listing) String(v *string)        { *l = append(*l, *v) }
func (l *listing) Bytes(v *[]byte)         { *l = append(*l, map[string]any{"bin": hex.EncodeToString(*v)}) }

func (l *listing) Cursor(v *proto.Cursor) {
	flat := []any{}
	for _, s := range *v {
		flat = append(flat, float64(s.Origin), float64(s.N))
	}
	*l = append(*l, flat)
}

func fieldsOf(f proto.Frame) []any {
	l := listing{}
	f.Visit(&l)
	return l
}

func readOne(wire []byte) (proto.Frame, int, error) {
	return codec.NewReader(bytes.NewReader(wire), proto.MaxServerFrame).Next()
}

func codeOf(err error) proto.Code {
	if e, ok := errors.AsType[*proto.Error](err); ok {
		return e.Code
	}
	return ""
}

// allocated is the bytes that one call of f allocates, on average.
func allocated(f func()) uint64 {
	const runs = 20
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	for range runs {
		f()
	}
	runtime.ReadMemStats(&after)
	return (after.TotalAlloc - before.TotalAlloc) / runs
}

func TestVectors(t *testing.T) {
	frames, _ := loadVectors(t)
	var covered [256]bool
	for _, v := range frames {
		covered[v.Type] = true
		f, size, err := readOne(v.Hex)
		if err != nil {
			t.Errorf("%s: %v", v.Name, err)
			continue
		}
		if f.Type() != v.Type || size != len(v.Hex) || !reflect.DeepEqual(fieldsOf(f), v.Fields) {
			t.Errorf("%s: decoded %d bytes as %#v", v.Name, size, f)
		}
		if got := codec.Append([]byte("kept"), f); !v.DecodeOnly && string(got) != "kept"+string(v.Hex) {
			t.Errorf("%s: encoded as %x", v.Name, got[4:])
		}
	}
	for i, ok := range covered {
		if !ok && proto.NewFrame(proto.Type(i)) != nil {
			t.Errorf("type %d has no vector", i)
		}
	}
}

func TestMalformedVectorsAreRefusedCheaply(t *testing.T) {
	_, malformed := loadVectors(t)
	claim := vector{Name: "16 MiB that never come", Hex: hexBytes{0x80, 0x80, 0x80, 0x08, 0x92}, Code: proto.CodeProtocol}
	for _, v := range append(malformed, claim) {
		var err error
		if n := allocated(func() { _, _, err = readOne(v.Hex) }); n > 64<<10 {
			t.Errorf("%s: allocated %d bytes", v.Name, n)
		}
		if codeOf(err) != v.Code {
			t.Errorf("%s: got %v, want %s", v.Name, err, v.Code)
		}
	}
}

func TestDurationsAreRoundedUpAndClamped(t *testing.T) {
	for in, want := range map[time.Duration]time.Duration{
		-time.Second: 0, time.Nanosecond: time.Millisecond, 1<<63 - 1: proto.MaxDuration,
	} {
		f, _, err := readOne(codec.Append(nil, &proto.TokenOK{ExpiresIn: in}))
		if err != nil || !reflect.DeepEqual(f, &proto.TokenOK{ExpiresIn: want}) {
			t.Errorf("%v came back as %+v, %v", in, f, err)
		}
	}
}
