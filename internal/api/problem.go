package api

import (
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/buzz/buzz/proto"
)

const problemType = "application/problem+json"

var jsonType = []string{"application/json"}

// Problem is an error, as in RFC 9457.
type Problem struct {
	Title   string     `json:"title"`
	Status  int        `json:"status"`
	Detail  string     `json:"detail"`
	Code    proto.Code `json:"code"              doc:"The cause, as one of the protocol's codes."`
	Results []Result   `json:"results,omitempty" doc:"Present only if part of a publish call was accepted: the result for each event."`

	retryAfter time.Duration
}

var statuses = map[proto.Code]int{
	proto.CodeInvalid:      http.StatusBadRequest,
	proto.CodeTooLarge:     http.StatusRequestEntityTooLarge,
	proto.CodeUnauthorized: http.StatusUnauthorized,
	proto.CodeForbidden:    http.StatusForbidden,
	proto.CodeNotFound:     http.StatusNotFound,
	proto.CodeLimit:        http.StatusTooManyRequests,
	proto.CodeRateLimited:  http.StatusTooManyRequests,
	proto.CodeOverloaded:   http.StatusServiceUnavailable,
	proto.CodeUnavailable:  http.StatusServiceUnavailable,
	proto.CodeShutdown:     http.StatusServiceUnavailable,
}

// huma has no other way to give its own errors our shape.
func init() { huma.NewError, huma.NewErrorWithContext = humaProblem, humaProblemIn }

// bodyLimit is the key, in an operation's Metadata, of the setting behind its MaxBodyBytes.
const bodyLimit = "body-limit"

func humaProblemIn(ctx huma.Context, status int, message string, causes ...error) huma.StatusError {
	if status == http.StatusRequestEntityTooLarge {
		op := ctx.Operation()
		message = fmt.Sprintf("the body is over %d bytes", op.MaxBodyBytes)
		if setting, ok := op.Metadata[bodyLimit].(string); ok {
			message += ", which is " + setting
		}
	}
	return humaProblem(status, message, causes...)
}

func humaProblem(status int, message string, causes ...error) huma.StatusError {
	var details []string
	for _, cause := range causes {
		if d, ok := errors.AsType[*huma.ErrorDetail](cause); ok {
			details = append(details, d.Location+": "+d.Message)
		}
	}
	if len(details) > 0 {
		message = strings.Join(details[:min(len(details), 10)], "; ")
	}
	switch {
	case status == http.StatusRequestEntityTooLarge:
		return newProblem(status, proto.CodeTooLarge, message)
	case status >= http.StatusInternalServerError:
		return newProblem(status, proto.CodeInternal, message)
	}
	return newProblem(http.StatusBadRequest, proto.CodeInvalid, message)
}

func newProblem(status int, code proto.Code, detail string) *Problem {
	return &Problem{Title: http.StatusText(status), Status: status, Code: code, Detail: detail}
}

func problemOf(err error) *Problem {
	e := proto.AsError(err)
	status, ok := statuses[e.Code]
	if !ok {
		status = http.StatusInternalServerError
	}
	p := newProblem(status, e.Code, e.Message)
	p.retryAfter = e.RetryAfter
	return p
}

func (p *Problem) Error() string { return string(p.Code) + ": " + p.Detail }

// GetStatus implements huma.StatusError.
func (p *Problem) GetStatus() int { return p.Status }

// ContentType implements huma.ContentTypeFilter.
func (*Problem) ContentType(string) string { return problemType }

// GetHeaders implements huma.HeadersError.
func (p *Problem) GetHeaders() http.Header {
	if p.retryAfter <= 0 {
		return nil
	}
	return http.Header{"Retry-After": {strconv.Itoa(int((p.retryAfter + time.Second - 1) / time.Second))}}
}

func (p *Problem) write(w http.ResponseWriter) {
	for name, values := range p.GetHeaders() {
		w.Header()[name] = values
	}
	w.Header().Set("Content-Type", problemType)
	w.WriteHeader(p.Status)
	_ = huma.DefaultJSONFormat.Marshal(w, p)
}

func schemaOf[T any](api huma.API) *huma.Schema {
	return api.OpenAPI().Components.Schemas.Schema(reflect.TypeFor[T](), true, "")
}

func jsonContent(schema *huma.Schema) map[string]*huma.MediaType {
	return map[string]*huma.MediaType{jsonType[0]: {Schema: schema}}
}

// responses describes a call that writes its own body.
func responses(api huma.API, ok *huma.Schema) map[string]*huma.Response {
	return map[string]*huma.Response{
		"200":     {Description: "OK", Content: jsonContent(ok)},
		"default": {Description: "Error", Content: map[string]*huma.MediaType{problemType: {Schema: schemaOf[Problem](api)}}},
	}
}
