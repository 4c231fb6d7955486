package httppool

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"net"
	"net/http"
	"net/url"
	"strings"
	"unicode/utf8"
)

var defaultPorts = map[string]string{"http": "80", "https": "443", "socks5": "1080", "socks5h": "1080"}

// credentialSeed makes the hash of a password useless outside this process.
var credentialSeed = maphash.MakeSeed()

// A route is the way to a request's server.
type route struct {
	transport *Transport
	// peer holds everything that decides whether two requests may share a connection.
	peer string
	// origin is the server's host:port. firstHop is the same, or the proxy's, as
	// an array that a Contact can use with no allocation.
	origin   string
	firstHop [1]string
	proxy    *url.URL
	secure   bool
	// forwarded says that the proxy reads the requests; otherwise it is a tunnel.
	forwarded bool
	onlyHTTP1 bool
}

func (t *Transport) routeOf(req *http.Request) (*route, error) {
	if t.loop == nil {
		return nil, errors.New("httppool: the Transport has no loop; make it with NewTransport and a loop from loop.New")
	}
	if err := validate(req); err != nil {
		return nil, err
	}
	r := &route{transport: t, origin: hostPort(req.URL), secure: req.URL.Scheme == "https"}
	r.firstHop[0] = r.origin
	r.onlyHTTP1 = r.secure && isUpgrade(req.Header)
	if t.proxy != nil {
		proxy, err := t.proxy(req)
		if err == nil && proxy != nil {
			err = r.goThrough(proxy)
		}
		if err != nil {
			return nil, err
		}
	}
	r.peer = r.name(req.URL.Scheme)
	return r, nil
}

func (r *route) goThrough(proxy *url.URL) error {
	if defaultPorts[proxy.Scheme] == "" {
		return fmt.Errorf("httppool: unsupported proxy scheme %q; use http, https, socks5 or socks5h", proxy.Scheme)
	}
	r.proxy, r.firstHop[0] = proxy, hostPort(proxy)
	r.forwarded = !r.secure && !r.usesSOCKS()
	return nil
}

func (r *route) usesSOCKS() bool { return strings.HasPrefix(r.proxy.Scheme, "socks") }

func (r *route) name(scheme string) string {
	origin, via, tlsTag, protocol := r.origin, "", "", ""
	if r.forwarded {
		origin = "*"
	}
	if r.proxy != nil {
		via = " via " + r.proxy.Scheme + "://" + r.firstHop[0]
		if user := r.proxy.User; user != nil {
			via += fmt.Sprintf(" auth=%016x", maphash.String(credentialSeed, user.String()))
		}
	}
	if r.secure || r.proxy != nil && r.proxy.Scheme == "https" {
		tlsTag = r.transport.tlsTag
	}
	if r.onlyHTTP1 {
		protocol = " upgrade"
	}
	return scheme + "://" + origin + via + tlsTag + protocol
}

// hostPort returns u's address with its port, in lower-case ASCII.
func hostPort(u *url.URL) string {
	addr := u.Host
	if u.Port() == "" {
		addr = net.JoinHostPort(u.Hostname(), defaultPorts[u.Scheme])
	}
	if strings.ContainsFunc(addr, func(r rune) bool { return r >= utf8.RuneSelf }) {
		return punycode(addr)
	}
	if strings.Contains(addr, "%") {
		return addr // an IPv6 zone names an interface, in its own case
	}
	return strings.ToLower(addr)
}

// punycode asks net/http what it would dial for addr, since the standard
// library does not export its IDNA tables. Nothing is opened.
func punycode(addr string) string {
	ascii := addr
	asker := &http.Transport{DialContext: func(_ context.Context, _, dialled string) (net.Conn, error) {
		ascii = dialled
		return nil, errors.ErrUnsupported
	}}
	_, _ = asker.RoundTrip(&http.Request{URL: &url.URL{Scheme: "http", Host: addr}, Header: http.Header{}})
	return ascii
}
