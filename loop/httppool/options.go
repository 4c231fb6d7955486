package httppool

import (
	"crypto/tls"
	"errors"
	"net/http"
	"net/url"

	"github.com/berth/berth/loop/httppool/internal/nethttp"
)

// Option sets something in [NewClient] or [NewTransport].
type Option func(*options)

type options struct {
	// settings only holds values. No request is sent through it.
	settings *http.Transport
	// registered holds the handlers from RegisterProtocol, by scheme.
	registered map[string]http.RoundTripper
	// customised says that the user supplied settings or a TLS config.
	customised bool
	// overrides come from WithTLS and WithProxy. They apply last, so that no order of
	// options drops a protection.
	overrides []func(*http.Transport)
	name      string
	// unusable fails every request. It says what is wrong with the options.
	unusable error
}

func newOptions(opts []Option) *options {
	o := &options{settings: nethttp.DefaultSettings()}
	for _, opt := range opts {
		if opt != nil {
			opt(o)
		}
	}
	for _, override := range o.overrides {
		override(o.settings)
	}
	o.unusable = errors.Join(o.unusable, checkName(o.name))
	return o
}

// WithSettings takes every setting from t, which is read once and not changed.
// [WithTLS] and [WithProxy] override them, in any order. A nil Proxy means none, as it does in t.
//
// The loop's cap replaces MaxIdleConns and MaxIdleConnsPerHost, and buffers belong to
// requests, whatever the two sizes say. A setting that cannot be honoured fails every
// request with an error that names it: a handler of your own in TLSNextProto, HTTP/3,
// or a field that is newer than this package.
func WithSettings(t *http.Transport) Option {
	return func(o *options) {
		if t == nil {
			o.unusable = errors.New("httppool: WithSettings was given a nil *http.Transport")
			return
		}
		o.settings, o.unusable = nethttp.CopySettings(t)
		uncap(o.settings)
		o.customised, o.registered = true, nethttp.Registered(t)
		if o.registered["http/3"] != nil {
			o.unusable = errors.New("httppool: the http.Transport has HTTP/3 registered, which cannot use pooled connections")
		}
	}
}

// WithTLS sets the TLS configuration, which is copied; nil means the default.
// HTTP/2 is offered unless cfg.NextProtos is set and lacks "h2", or [WithSettings]
// has turned it off.
func WithTLS(cfg *tls.Config) Option {
	return func(o *options) {
		o.overrides = append(o.overrides, func(t *http.Transport) { t.TLSClientConfig = cfg.Clone() })
		o.customised = o.customised || cfg != nil
	}
}

// WithProxy chooses each request's proxy, as [http.Transport.Proxy] does; nil
// means no proxy. The default is [http.ProxyFromEnvironment].
func WithProxy(proxy func(*http.Request) (*url.URL, error)) Option {
	return func(o *options) { o.overrides = append(o.overrides, func(t *http.Transport) { t.Proxy = proxy }) }
}

// WithName replaces the random tag in the transport's peer names, so that a
// config file can name them. A name is up to 64 letters, digits, '-', '_' and '.'.
//
// A second transport with the same name on the same loop is tagged "name#2". It has
// connections of its own, and follows the settings of the first one's peers.
func WithName(name string) Option {
	return func(o *options) { o.name = name }
}
