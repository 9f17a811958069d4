package proto

import (
	"errors"
	"fmt"
	"time"
)

// Code names the cause of a refusal or of a close.
type Code string

// docs/protocol.md says when each code is used.
const (
	CodeInvalid      Code = "invalid"
	CodeTooLarge     Code = "too_large"
	CodeLimit        Code = "limit"
	CodeForbidden    Code = "forbidden"
	CodeNotFound     Code = "not_found"
	CodeUnauthorized Code = "unauthorized"
	CodeTokenExpired Code = "token_expired"
	CodeTokenStale   Code = "token_stale"
	CodeRateLimited  Code = "rate_limited"
	CodeOverloaded   Code = "overloaded"
	CodeUnavailable  Code = "unavailable"
	CodeInternal     Code = "internal"
	CodeProtocol     Code = "protocol"
	CodeVersion      Code = "version"
	CodeOrigin       Code = "origin"
	CodeTimeout      Code = "timeout"
	CodeTooSlow      Code = "too_slow"
	CodeReplaced     Code = "replaced"
	CodeShutdown     Code = "shutdown"
	CodeDisconnected Code = "disconnected"
)

// Advice tells a client what to do after a Close.
type Advice uint8

const (
	// Retry means reconnect, after the error's RetryAfter and some jitter.
	Retry Advice = iota
	// Refresh means fetch new credentials, then reconnect.
	Refresh
	// Stop means that trying again cannot help.
	Stop
)

// Advice is what a client should do when its session is closed with c.
func (c Code) Advice() Advice {
	switch c {
	case CodeUnauthorized, CodeTokenExpired, CodeTokenStale:
		return Refresh
	case CodeProtocol, CodeVersion, CodeOrigin, CodeReplaced, CodeDisconnected, CodeTooLarge, CodeInvalid:
		return Stop
	default:
		return Retry
	}
}

// Error is a refusal, as every interface reports it.
type Error struct {
	Code    Code
	Message string
	// RetryAfter is positive if the same operation may succeed after that long.
	RetryAfter time.Duration
}

// Errorf makes an Error.
func Errorf(code Code, format string, args ...any) *Error {
	return &Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

// After sets RetryAfter and returns e.
func (e *Error) After(d time.Duration) *Error {
	e.RetryAfter = max(d, time.Millisecond)
	return e
}

func (e *Error) Error() string { return string(e.Code) + ": " + e.Message }

// AsError returns the Error in err. Any other error becomes an internal one,
// without its text, which was not written for clients.
func AsError(err error) *Error {
	if e, ok := errors.AsType[*Error](err); ok {
		return e
	}
	return Errorf(CodeInternal, "the server failed")
}

func (e *Error) visit(f Fields) {
	f.String((*string)(&e.Code))
	f.String(&e.Message)
	f.Millis(&e.RetryAfter)
}
