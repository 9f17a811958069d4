package edge

import "testing"

func TestOrigins(t *testing.T) {
	listed, err := parseOrigins([]string{" https://App.example.com:443/", "https://*.example.org", "http://localhost:3000"})
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		list        origins
		origin      string
		token, want bool
	}{
		{listed, "", false, true},
		{listed, "https://app.example.com", false, true},
		{listed, "https://a.b.example.org", true, true},
		{listed, "http://localhost:3000", true, true},
		{listed, "http://app.example.com", true, false},
		{listed, "https://example.org", true, false},
		{listed, "https://badexample.org", true, false},
		{listed, "https://a.example.org.test", true, false},
		{listed, "null", true, false},
		{origins{"*"}, "null", false, true},
		{nil, "https://other.test", true, true},
		{nil, "https://other.test", false, false},
		{nil, "null", false, false},
		{nil, "https://push.test", false, true},
		{nil, "http://127.0.0.1:5173", false, true},
	} {
		if got := c.list.allow(c.origin, "push.test:4433", c.token); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
	for _, bad := range []string{"example.com", "https://example.com/path", "https://a.*.com", "https://", "%", ""} {
		if _, err := parseOrigins([]string{bad}); err == nil {
			t.Errorf("%q was accepted", bad)
		}
	}
}
