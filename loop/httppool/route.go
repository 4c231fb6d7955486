package httppool

import (
	"cmp"
	"context"
	"fmt"
	"hash/maphash"
	"net"
	"net/http"
	"net/url"
	"strings"
	"unicode/utf8"

	"github.com/berth/berth/loop"
	"github.com/berth/berth/loop/httppool/internal/http1"
	"github.com/berth/berth/loop/httppool/internal/nethttp"
)

var defaultPorts = map[string]string{"http": "80", "https": "443", "socks5": "1080", "socks5h": "1080"}

// hashSeed also makes the hash of a proxy's password useless outside this process.
var hashSeed = maphash.MakeSeed()

// A route is the way to a request's server. It does not change once it is made.
type route struct {
	*connector
	destination
	loop *loop.Loop
	// contact dials on behalf of no request in particular.
	contact loop.Contact
	urlHost string
}

// A destination says where a route leads.
type destination struct {
	// peer holds everything that decides whether two requests may share a connection.
	peer string
	// origin is the server's host:port. firstHop is the same, or the proxy's.
	origin, firstHop string
	proxy            *url.URL
	secure           bool
	// forwarded says that the proxy reads the requests; otherwise it is a tunnel.
	forwarded bool
	onlyHTTP1 bool
}

func (t *Transport) routeOf(req *http.Request) (*route, error) {
	if t.loop == nil {
		return nil, errNoLoop
	}
	if t.unusable != nil {
		return nil, t.unusable
	}
	if err := http1.Validate(req); err != nil {
		return nil, err
	}
	var proxy *url.URL
	if t.proxy != nil {
		var err error
		if proxy, err = t.proxy(req); err != nil {
			return nil, err
		}
	}
	if proxy != nil {
		return t.newRoute(req, proxy)
	}
	return t.directRoute(req)
}

func (t *Transport) newRoute(req *http.Request, proxy *url.URL) (*route, error) {
	r := &route{connector: t.connector, loop: t.loop, urlHost: req.URL.Host}
	r.origin, r.secure = hostPort(req.URL), req.URL.Scheme == "https"
	r.firstHop = r.origin
	r.onlyHTTP1 = r.secure && http1.IsUpgrade(req.Header)
	if proxy != nil {
		if err := r.goThrough(*proxy); err != nil {
			return nil, err
		}
	}
	t.nameFor(r, req.URL.Scheme)
	r.contact.Class, r.contact.Max = class, max(r.settings.MaxConnsPerHost, 0)
	if !r.usesDialFunc() {
		r.contact.Addrs = []string{r.firstHop}
	}
	r.contact = r.contactFor(nil)
	return r, nil
}

func (r *route) goThrough(proxy url.URL) error {
	proxy.Scheme = cmp.Or(proxy.Scheme, "http")
	if defaultPorts[proxy.Scheme] == "" {
		return fmt.Errorf("httppool: unsupported proxy scheme %q; use http, https, socks5 or socks5h", proxy.Scheme)
	}
	r.proxy, r.firstHop = &proxy, hostPort(&proxy)
	r.forwarded = !r.secure && !r.usesSOCKS()
	return nil
}

func (r *route) usesSOCKS() bool { return strings.HasPrefix(r.proxy.Scheme, "socks") }

func (r *route) firstHopIsSecure() bool {
	if r.proxy != nil {
		return r.proxy.Scheme == "https"
	}
	return r.secure
}

// connect goes through a Peer because routes to one peer differ only in their closures.
func (r *route) connect(ctx context.Context, contact loop.Contact) (*loop.Conn, error) {
	return r.loop.Peer(r.peer).Connect(ctx, contact)
}

// runsUserCode reports whether making a connection calls a function of the
// user's that takes a context.
func (r *route) runsUserCode() bool {
	s := r.settings
	return r.usesDialFunc() || s.TLSClientConfig.GetClientCertificate != nil ||
		r.proxy != nil && (s.GetProxyConnectHeader != nil || s.OnProxyConnectResponse != nil)
}

// hostPort returns u's address with its port, in lower-case ASCII.
func hostPort(u *url.URL) string {
	addr := u.Host
	if u.Port() == "" {
		addr = net.JoinHostPort(u.Hostname(), defaultPorts[u.Scheme])
	}
	if strings.ContainsFunc(addr, func(r rune) bool { return r >= utf8.RuneSelf }) {
		return nethttp.Punycode(addr)
	}
	if strings.Contains(addr, "%") {
		return addr // an IPv6 zone names an interface, in its own case
	}
	return strings.ToLower(addr)
}
