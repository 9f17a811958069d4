package demo

import (
	"net/http"
	"net/http/httptest"
	"testing"
)

func TestOnlyThisMachinesNamesAreServed(t *testing.T) {
	for host, want := range map[string]int{
		"localhost:8000": http.StatusOK, "127.0.0.1:8000": http.StatusOK, "[::1]:8000": http.StatusOK,
		"example.com:8000": http.StatusForbidden, "127.0.0.1.example.com": http.StatusForbidden,
	} {
		answer := httptest.NewRecorder()
		handler(nil, timelines{}, board{}).ServeHTTP(answer, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+host+"/", nil))
		if answer.Code != want {
			t.Errorf("%s: status %d, want %d", host, answer.Code, want)
		}
	}
}

func TestAnotherSiteGetsNoCredentials(t *testing.T) {
	request := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "http://localhost/credentials", nil)
	request.Header.Set("Origin", "https://example.com")
	answer := httptest.NewRecorder()
	handler(nil, timelines{}, board{}).ServeHTTP(answer, request)
	if answer.Code != http.StatusForbidden {
		t.Errorf("status %d", answer.Code)
	}
}
