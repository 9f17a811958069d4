package api

import (
	"bytes"
	"strconv"
)

const publishLine = publishCall + " HTTP/1.1\r\n"

// verdict is what the start of a connection's input is.
type verdict int

const (
	whole   verdict = iota // a plain publish
	partial                // one so far
	unusual                // anything else, valid or not
)

type plainRequest struct {
	authorization, body []byte
	// size is that of the head and the body.
	size int
}

// plainPublish recognizes a publish request that can be read in only one way. It
// refuses nothing: net/http judges whatever is unusual.
func plainPublish(input []byte, maxBody int) (r plainRequest, _ verdict) {
	n := min(len(input), len(publishLine))
	if string(input[:n]) != publishLine[:n] {
		return r, unusual
	}
	length, hosts, keys := -1, 0, 0
	for rest := input[n:]; ; {
		line, after, ended := bytes.Cut(rest, []byte("\n"))
		if !ended {
			return r, partial
		}
		line, crlf := bytes.CutSuffix(line, []byte("\r"))
		if rest = after; crlf && len(line) == 0 && length >= 0 && hosts == 1 && keys == 1 {
			if len(rest) < length {
				return r, partial
			}
			r.body, r.size = rest[:length], len(input)-len(rest)+length
			return r, whole
		}
		name, value, named := bytes.Cut(line, []byte(":"))
		if !crlf || !named || !plainField(name, value) {
			return r, unusual
		}
		switch value = bytes.Trim(value, " "); {
		case is(name, "Content-Length"):
			size, err := strconv.ParseUint(string(value), 10, 31)
			if err != nil || length >= 0 || int(size) > maxBody {
				return r, unusual
			}
			length = int(size)
		case is(name, "Authorization"):
			r.authorization = value
			keys++
		case is(name, "Host"):
			hosts++
		case is(name, "Transfer-Encoding"), is(name, "Expect"), is(name, "Connection") && !is(value, "keep-alive"):
			return r, unusual
		}
	}
}

func is(text []byte, want string) bool {
	return len(text) == len(want) && bytes.EqualFold(text, []byte(want))
}

func plainField(name, value []byte) bool {
	for _, c := range name {
		if letter := c | 0x20; (letter < 'a' || letter > 'z') && (c < '0' || c > '9') && c != '-' {
			return false
		}
	}
	for _, c := range value {
		if c < ' ' || c > '~' {
			return false
		}
	}
	return len(name) > 0
}
