// Package httppool is an [http.RoundTripper] whose connections come from a
// [loop.Loop], so that one cap covers every host:
//
//	client := &http.Client{Transport: httppool.NewTransport(l)}
//
// It speaks HTTP/1.1 and HTTP/2, and [WithSettings] makes it stand in for an
// [http.Transport] that is already configured. An idle HTTP/1.1 connection holds
// no goroutine and no buffer of this package's. docs/http.md lists the
// differences from [http.Transport].
package httppool

import (
	"context"
	"crypto/tls"
	"errors"
	"net/http"
	"net/url"
	"time"

	"github.com/berth/berth/loop"
)

// Transport sends each request on a lease from its loop. The lease lasts until
// the response's body has arrived or is closed, or the request is cancelled.
// Make one with [NewTransport]. It may be used from any goroutine.
type Transport struct {
	loop *loop.Loop
	*options
	tags
	// sessions is nil if TLS sessions are not resumed, or the user's cache holds them.
	sessions tls.ClientSessionCache
	routes   *routeCache
}

// Option sets something in [NewTransport].
type Option func(*options)

type options struct {
	// settings only holds values. No request is sent through it.
	settings *http.Transport
	// otherSchemes is the user's own transport, if RegisterProtocol may have been called on it.
	otherSchemes *http.Transport
	// hasSettings and hasTLS say that the user supplied settings, or a TLS config.
	hasSettings, hasTLS bool
	name                string
	// unusable fails every request. It says what is wrong with the options.
	unusable error
}

// WithSettings takes the transport's settings from t, which [NewTransport] reads
// once and does not change. Options that follow it override them. A nil Proxy
// means none, as it does in t. Connections that t's dial functions make are
// pooled and evicted like any other, and are shared with no other transport.
//
// The loop's cap replaces MaxIdleConns and MaxIdleConnsPerHost, and the buffer
// sizes are ignored. In TLSNextProto net/http's own "h2" entry is accepted, and
// an empty map turns HTTP/2 off. Any other entry fails every request, as does a
// field that is newer than this package. If t.RegisterProtocol has been called,
// requests that are neither http nor https go to t.
func WithSettings(t *http.Transport) Option {
	return func(o *options) {
		if t == nil {
			o.unusable = errors.New("httppool: WithSettings was given a nil *http.Transport")
			return
		}
		o.settings, o.unusable = copySettings(t)
		o.hasSettings, o.otherSchemes = true, ifRegistered(t)
	}
}

// WithTLS sets the TLS configuration, which is copied; nil means the default.
// The transport then shares its connections with no other. HTTP/2 is offered
// unless cfg.NextProtos is set and lacks "h2", or [WithSettings] has turned it off.
func WithTLS(cfg *tls.Config) Option {
	return func(o *options) { o.settings.TLSClientConfig, o.hasTLS = cfg.Clone(), cfg != nil }
}

// WithProxy chooses each request's proxy, as [http.Transport.Proxy] does; nil
// means no proxy. The default is [http.ProxyFromEnvironment].
func WithProxy(proxy func(*http.Request) (*url.URL, error)) Option {
	return func(o *options) { o.settings.Proxy = proxy }
}

// WithName replaces the random tag in the transport's peer names, so that a
// config file can name them. A name is up to 64 letters, digits, '-', '_' and '.'.
//
// A named transport shares its connections with no other. A second one with the
// same name on the same loop is tagged "name#2", and follows the settings of the
// first one's peers.
func WithName(name string) Option {
	return func(o *options) { o.name = name }
}

// NewTransport returns a transport on l. Requests wait until l runs.
func NewTransport(l *loop.Loop, opts ...Option) *Transport {
	t := &Transport{loop: l, options: &options{settings: defaultSettings()}, routes: newRouteCache()}
	for _, opt := range opts {
		if opt != nil {
			opt(t.options)
		}
	}
	t.unusable = errors.Join(t.unusable, checkName(t.name))
	if l != nil && t.unusable == nil {
		t.tags = newTags(l, t.options)
		t.prepareTLS()
	}
	return t
}

// RoundTrip implements [http.RoundTripper]. If the request waited in vain for a
// connection, the error is a [*loop.CheckoutError]. Other errors have the types of
// net/http's.
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	if t.loop != nil && t.otherSchemes != nil && req.URL != nil && !isHTTP(req.URL) {
		// net/http dials for no such scheme, so nothing of its own escapes the cap.
		return t.otherSchemes.RoundTrip(req)
	}
	to, err := t.routeOf(req)
	if err != nil {
		closeBody(req)
		return nil, err
	}
	c := newCall(req, to)
	resp, err := c.run()
	if err != nil {
		c.end()
		return nil, err
	}
	resp.Request = req
	return resp, nil
}

// CloseIdleConnections closes the transport's idle connections, including those
// that it shares with another transport. Requests under way are not disturbed.
func (t *Transport) CloseIdleConnections() {
	if t.group == "" {
		return
	}
	// A loop that is not running has no connections, and would not answer.
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = t.loop.CloseIdle(ctx, t.group)
}
