package edge

import (
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strings"
)

// origins are those whose pages may connect, in the form that browsers send.
type origins []string

func parseOrigins(list []string) (origins, error) {
	var parsed origins
	for _, origin := range list {
		origin = strings.ToLower(strings.TrimSuffix(strings.TrimSpace(origin), "/"))
		u, err := url.Parse(origin)
		if origin != "*" && (err != nil || origin != u.Scheme+"://"+u.Host || u.Host == "" || strings.Contains(strings.TrimPrefix(u.Host, "*."), "*")) {
			return nil, fmt.Errorf("--allow-origin: %q is not like https://app.example.com, https://*.example.com or *", origin)
		}
		if port := map[string]string{"http": ":80", "https": ":443"}[u.Scheme]; port != "" {
			origin = strings.TrimSuffix(origin, port)
		}
		parsed = append(parsed, origin)
	}
	return parsed, nil
}

// allow reports whether a page may connect to host. Only browsers send an origin.
// A token is no ambient credential, so by default it is enough. Without one, any
// site that a visitor opened could read the public topics of a node that only
// the visitor can reach.
func (o origins) allow(origin, host string, hasToken bool) bool {
	origin = strings.ToLower(origin)
	switch {
	case origin == "":
		return true
	case len(o) > 0:
		return slices.ContainsFunc(o, func(allowed string) bool {
			before, after, wild := strings.Cut(allowed, "*")
			return origin == allowed || wild && len(origin) >= len(allowed) && strings.HasPrefix(origin, before) && strings.HasSuffix(origin, after)
		})
	case hasToken:
		return true
	}
	page, err := url.Parse(origin)
	if err != nil {
		return false
	}
	name := page.Hostname()
	ip, _ := netip.ParseAddr(name)
	return name == "localhost" || ip.IsLoopback() || name != "" && strings.EqualFold(name, (&url.URL{Host: host}).Hostname())
}
