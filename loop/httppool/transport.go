// Package httppool is an [http.RoundTripper] whose connections come from a
// [loop.Loop], so that one cap covers every host:
//
//	client := &http.Client{Transport: httppool.NewTransport(l)}
//
// It speaks HTTP/1.1, and HTTP/2 over TLS. An idle HTTP/1.1 connection holds no
// goroutine and no buffer of this package's. docs/http.md lists the differences
// from [http.DefaultTransport].
package httppool

import (
	"crypto/rand"
	"crypto/tls"
	"net/http"
	"net/url"
	"time"

	"github.com/berth/berth/loop"
)

// These two are the values that [http.DefaultTransport] uses.
const (
	maxHeaderBytes  = 10 << 20
	continueTimeout = time.Second
)

// Transport sends each request on a lease from its loop. The lease lasts until
// the response's body is read to its end or closed, or the request is cancelled.
// Make one with [NewTransport]. It may be used from any goroutine.
type Transport struct {
	loop *loop.Loop
	options
	// tlsTag goes into peer names, to keep custom TLS settings apart.
	tlsTag string
}

// Option sets something in [NewTransport].
type Option func(*options)

type options struct {
	proxy func(*http.Request) (*url.URL, error)
	tls   *tls.Config
}

// WithTLS sets the TLS configuration, which is copied; nil means the default.
// The transport then shares its TLS connections with no other. HTTP/2 is offered
// unless cfg.NextProtos is set and lacks "h2".
func WithTLS(cfg *tls.Config) Option {
	return func(o *options) { o.tls = cfg.Clone() }
}

// WithProxy chooses each request's proxy, as [http.Transport.Proxy] does; nil
// means no proxy. The default is [http.ProxyFromEnvironment].
func WithProxy(proxy func(*http.Request) (*url.URL, error)) Option {
	return func(o *options) { o.proxy = proxy }
}

// NewTransport returns a transport on l. Requests wait until l runs.
func NewTransport(l *loop.Loop, opts ...Option) *Transport {
	t := &Transport{loop: l, options: options{proxy: http.ProxyFromEnvironment}}
	for _, opt := range opts {
		if opt != nil {
			opt(&t.options)
		}
	}
	if t.tls == nil {
		t.tls = &tls.Config{}
	} else {
		t.tlsTag = " tls=" + rand.Text()[:13]
	}
	if len(t.tls.NextProtos) == 0 && hasHTTP2() {
		t.tls.NextProtos = []string{"h2", "http/1.1"}
	}
	return t
}

// RoundTrip implements [http.RoundTripper]. If no connection can be had, the
// error is usually a [*loop.CheckoutError].
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	to, err := t.routeOf(req)
	if err != nil {
		closeBody(req)
		return nil, err
	}
	c := newCall(req)
	resp, err := c.run(to)
	if err != nil {
		c.end()
		return nil, err
	}
	resp.Request = req
	return resp, nil
}
