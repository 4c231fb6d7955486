package httppool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"net"
	"net/http"
	"net/url"
	"strings"
	"unicode/utf8"

	"github.com/berth/berth/loop"
)

var defaultPorts = map[string]string{"http": "80", "https": "443", "socks5": "1080", "socks5h": "1080"}

// credentialSeed makes the hash of a password useless outside this process.
var credentialSeed = maphash.MakeSeed()

// A route is the way to a request's server. It does not change once it is made.
type route struct {
	*Transport
	// peer holds everything that decides whether two requests may share a connection.
	peer string
	// handle is nil unless the route is in constant use.
	handle *loop.Peer
	// contact lends no request's values to its dials.
	contact loop.Contact
	urlHost string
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
		return nil, errors.New("httppool: the Transport has no loop; make it with NewTransport and a loop from loop.New")
	}
	if t.unusable != nil {
		return nil, t.unusable
	}
	if err := validate(req); err != nil {
		return nil, err
	}
	var proxy *url.URL
	if t.settings.Proxy != nil {
		var err error
		if proxy, err = t.settings.Proxy(req); err != nil {
			return nil, err
		}
	}
	if proxy != nil {
		return t.newRoute(req, proxy)
	}
	return t.directRoute(req)
}

func (t *Transport) newRoute(req *http.Request, proxy *url.URL) (*route, error) {
	r := &route{Transport: t, urlHost: req.URL.Host, origin: hostPort(req.URL), secure: req.URL.Scheme == "https"}
	r.firstHop = r.origin
	r.onlyHTTP1 = r.secure && isUpgrade(req.Header)
	if proxy != nil {
		if err := r.goThrough(*proxy); err != nil {
			return nil, err
		}
	}
	r.nameFor(req.URL.Scheme)
	r.contact.Max = max(t.settings.MaxConnsPerHost, 0)
	if !r.usesDialFunc() {
		r.contact.Addrs = []string{r.firstHop}
	}
	r.contact = r.contactWith(nil)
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

func (r *route) connect(ctx context.Context, contact loop.Contact) (*loop.Conn, error) {
	if r.handle != nil {
		return r.handle.Connect(ctx, contact)
	}
	return r.loop.Connect(ctx, r.peer, contact)
}

// contactWith returns the route's contact, with dials that borrow from a request.
func (r *route) contactWith(from loan) loop.Contact {
	contact := r.contact
	contact.Handshake = r.handshake(from)
	if r.usesDialFunc() {
		contact.Dial = r.dial(from)
	}
	return contact
}

// runsUserCode reports whether making a connection calls a function of the
// user's that takes a context.
func (r *route) runsUserCode() bool {
	s := r.settings
	return r.usesDialFunc() || s.TLSClientConfig.GetClientCertificate != nil ||
		r.proxy != nil && (s.GetProxyConnectHeader != nil || s.OnProxyConnectResponse != nil)
}

// nameFor sets the peer's name, and the plainer names whose settings it follows.
func (r *route) nameFor(scheme string) {
	host := scheme + "://" + r.origin
	plain, login := host, ""
	key, tag := " tag=", r.plainTag
	if r.secure || r.firstHopIsSecure() {
		key, tag = " tls=", r.tag
	}
	r.contact.Groups = []string{r.group}
	if r.proxy != nil {
		if r.forwarded {
			plain = scheme + "://*"
		} else {
			// The host's limit and pause apply, but its addresses are not the proxy's.
			r.contact.Groups = []string{host, r.group}
		}
		plain += " via " + r.proxy.Scheme + "://" + r.firstHop
		if user := r.proxy.User; user != nil {
			login = fmt.Sprintf(" auth=%016x", maphash.String(credentialSeed, user.String()))
		}
	}
	r.peer, r.contact.Follows = plain+login, []string{plain}
	if tag != "" {
		r.peer += key + tag
	}
	if r.name != "" {
		r.contact.Follows = []string{plain + key + r.name, plain}
	}
	if r.onlyHTTP1 {
		r.peer += " upgrade"
	}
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
