package httppool

import (
	"cmp"
	"crypto/tls"
	"net/http"
	"net/url"
	"slices"
	"sync/atomic"
	"time"

	"github.com/berth/berth/loop"
	"github.com/berth/berth/loop/httppool/internal/nethttp"
)

// NewClient returns a client whose connections come from l. Requests wait until l runs.
//
// Its Transport is a real *[http.Transport] that hands its requests to a [Transport], so
// libraries that assert that type work. Its fields may be set at any time between
// requests. After a change to any but Proxy, requests use only connections that were
// made with the new settings.
//
// A Clone of that transport stays under the cap, but net/http pools its connections, and
// the loop cannot evict those. So it keeps few, and briefly. Give it to [WithSettings]
// to have the loop pool them again.
func NewClient(l *loop.Loop, opts ...Option) *http.Client {
	o := newOptions(opts)
	f := &facade{loop: l, name: o.name, registered: o.registered, unusable: o.unusable, idleTimeout: o.settings.IdleConnTimeout}
	f.visible = visibleSettings(l, o)
	nethttp.HandOver(f.visible, f)
	for scheme, handler := range o.registered {
		if scheme != "http" && scheme != "https" {
			f.visible.RegisterProtocol(scheme, handler)
		}
	}
	first := newTransport(l, newOptions(opts))
	f.current.Store(f.generationOf(first))
	return &http.Client{Transport: f.visible}
}

// A facade serves the requests of an http.Transport, with the settings that it has at the time.
type facade struct {
	loop    *loop.Loop
	visible *http.Transport
	current atomic.Pointer[generation]

	// These are the options that an http.Transport has no field for.
	name       string
	registered map[string]http.RoundTripper
	unusable   error
	// idleTimeout is the one that applies while the visible one is meant for clones.
	idleTimeout time.Duration
}

// A generation is a transport, and the settings that it was made from.
type generation struct {
	*Transport
	settings *nethttp.Snapshot
}

func (f *facade) generationOf(t *Transport) *generation {
	// A peer's name includes its proxy, so a change of Proxy needs no new generation.
	t.proxy = func(req *http.Request) (*url.URL, error) {
		if f.visible.Proxy == nil {
			return nil, nil
		}
		return f.visible.Proxy(req)
	}
	return &generation{t, nethttp.TakeSnapshot(f.visible)}
}

func (f *facade) RoundTrip(req *http.Request) (*http.Response, error) {
	return f.transport().RoundTrip(nethttp.WithOwnBody(req))
}

func (f *facade) CloseIdleConnections() { f.current.Load().CloseIdleConnections() }

// transport returns one that has the visible settings.
func (f *facade) transport() *Transport {
	old := f.current.Load()
	if old.settings.Matches(f.visible) {
		return old.Transport
	}
	o := newOptions([]Option{WithSettings(f.visible), WithName(f.name)})
	o.registered, o.unusable = f.registered, cmp.Or(f.unusable, o.unusable)
	if f.visible.IdleConnTimeout == cloneIdleTimeout {
		o.settings.IdleConnTimeout = f.idleTimeout
	}
	if f.current.CompareAndSwap(old, f.generationOf(newTransport(f.loop, o))) && old.tag != "" {
		go old.CloseIdleConnections()
	}
	return f.current.Load().Transport
}

// visibleSettings turns o's settings into the transport that the user sees.
func visibleSettings(l *loop.Loop, o *options) *http.Transport {
	t := o.settings
	t.TLSClientConfig = cmp.Or(t.TLSClientConfig, new(tls.Config))
	if offered := t.TLSClientConfig.NextProtos; len(offered) > 0 && !slices.Contains(offered, "h2") {
		t.Protocols.SetHTTP2(false)
	}
	// Protocols would override the two older ways to turn HTTP/2 off, which libraries use.
	if t.Protocols.HTTP1() && !t.Protocols.UnencryptedHTTP2() {
		t.ForceAttemptHTTP2, t.Protocols = t.Protocols.HTTP2(), nil
	}
	capClones(l, t)
	return t
}
