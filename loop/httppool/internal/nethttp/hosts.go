package nethttp

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/url"
)

// Punycode asks net/http what it would dial for addr, since the standard
// library does not export its IDNA tables. Nothing is opened.
func Punycode(addr string) string {
	ascii := addr
	asker := &http.Transport{DialContext: func(_ context.Context, _, dialled string) (net.Conn, error) {
		ascii = dialled
		return nil, errors.ErrUnsupported
	}}
	_, _ = asker.RoundTrip(&http.Request{URL: &url.URL{Scheme: "http", Host: addr}, Header: http.Header{}})
	return ascii
}
