// Package traffic publishes on a schedule and counts what subscribers receive,
// for `buzz bench` and for the side-by-side benchmarks.
package traffic

import (
	"encoding/binary"
	"encoding/hex"
	"time"
)

// Stamp is what a payload says about its event.
type Stamp struct {
	Flow uint16
	Seq  int
	// Due is when the schedule had the event sent, whenever it really was.
	Due time.Duration
}

// A payload is a JSON string that starts with its stamp in hex.
const (
	stampBytes = 2 + 4 + 8
	// MinPayload is the size of a payload that holds nothing else.
	MinPayload = 2*stampBytes + len(`""`)
)

// write fills payload, which is at least MinPayload long.
func (s Stamp) write(payload []byte) {
	var raw [stampBytes]byte
	binary.BigEndian.PutUint16(raw[:], s.Flow)
	binary.BigEndian.PutUint32(raw[2:], uint32(s.Seq))
	binary.BigEndian.PutUint64(raw[6:], uint64(s.Due))
	for i := 1 + hex.Encode(payload[1:], raw[:]); i < len(payload); i++ {
		payload[i] = '.'
	}
	payload[0], payload[len(payload)-1] = '"', '"'
}

func readStamp(payload []byte) (Stamp, bool) {
	if len(payload) < MinPayload || payload[len(payload)-1] != '"' {
		return Stamp{}, false
	}
	var raw [stampBytes]byte
	_, err := hex.Decode(raw[:], payload[1:MinPayload-1])
	return Stamp{
		Flow: binary.BigEndian.Uint16(raw[:]),
		Seq:  int(binary.BigEndian.Uint32(raw[2:])),
		Due:  time.Duration(binary.BigEndian.Uint64(raw[6:])),
	}, err == nil
}
