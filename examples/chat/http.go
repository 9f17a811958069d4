package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"unicode"
	"unicode/utf8"
)

// refusal is an error that is the caller's doing.
type refusal struct {
	status int
	reason string
}

func (r refusal) Error() string { return r.reason }

// handler answers with its result as JSON, or with its error as text.
type handler func(*http.Request) (any, error)

func (h handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	result, err := h(r)
	if refused, ok := errors.AsType[refusal](err); ok {
		http.Error(w, refused.reason, refused.status)
	} else if err != nil {
		http.Error(w, err.Error(), http.StatusBadGateway)
	} else {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(result) // fails only if the caller has gone
	}
}

func (s *server) signedIn(h func(r *http.Request, user string) (any, error)) handler {
	return func(r *http.Request) (any, error) {
		user := s.db.user(strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "))
		if user == "" {
			return nil, refusal{http.StatusUnauthorized, "sign in first"}
		}
		return h(r, user)
	}
}

// readText reads one line of text from a field of the JSON body.
func readText(r *http.Request, field string, limit int) (string, error) {
	var body map[string]string
	err := json.NewDecoder(r.Body).Decode(&body)
	text := strings.TrimSpace(body[field])
	if err != nil || text == "" || utf8.RuneCountInString(text) > limit || strings.ContainsFunc(text, unicode.IsControl) {
		return "", refusal{http.StatusBadRequest, fmt.Sprintf("the %s must be one line of 1 to %d characters", field, limit)}
	}
	return text, nil
}
