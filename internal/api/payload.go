package api

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"unicode/utf8"
)

// appendWithPayload appends an object that has at least one field, with a
// payload as its data or data_base64. A JSON encoder would reformat the payload.
func appendWithPayload(b []byte, object any, payload []byte) ([]byte, error) {
	text, err := json.Marshal(object)
	if err != nil {
		return nil, err
	}
	b = append(b, text[:len(text)-1]...)
	// Space around a value would be lost to whoever reads the answer.
	if json.Valid(payload) && utf8.Valid(payload) && len(bytes.TrimSpace(payload)) == len(payload) {
		return append(append(append(b, `,"data":`...), payload...), '}'), nil
	}
	return append(base64.StdEncoding.AppendEncode(append(b, `,"data_base64":"`...), payload), `"}`...), nil
}
