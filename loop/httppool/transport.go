// Package httppool puts HTTP clients and servers under the cap of a [loop.Loop]:
//
//	client := httppool.NewClient(l)
//	err := httppool.ListenAndServe(l, server)
//
// The client speaks HTTP/1.1 and HTTP/2, and [WithSettings] makes it stand in for an
// [http.Transport] that is already configured. An idle HTTP/1.1 connection holds
// no goroutine and no buffer of this package's. docs/http.md lists the
// differences from [http.Transport].
package httppool

import (
	"context"
	"net/http"
	"net/url"
	"runtime"
	"sync"
	"time"

	"github.com/berth/berth/loop"
)

// Transport sends each request on a lease from its loop. The lease lasts until
// the response's body has arrived or is closed, or the request is cancelled.
// Make one with [NewTransport]. It may be used from any goroutine.
type Transport struct {
	loop       *loop.Loop
	connector  *connector
	proxy      func(*http.Request) (*url.URL, error)
	registered map[string]http.RoundTripper
	// name is from WithName. tag goes into peer names, and group stands for all those peers.
	name, tag, group string
	routes           *sync.Pool
	// unusable fails every request. It says what is wrong with the options.
	unusable error
}

// NewTransport returns a transport on l. Requests wait until l runs.
//
// Transports share their connections, unless they have [WithSettings], [WithTLS] or
// [WithName]. The idle connections of such a one are closed when it is collected.
func NewTransport(l *loop.Loop, opts ...Option) *Transport { return newTransport(l, newOptions(opts)) }

func newTransport(l *loop.Loop, o *options) *Transport {
	t := &Transport{loop: l, proxy: o.settings.Proxy, registered: o.registered, name: o.name, unusable: o.unusable}
	if l == nil || t.unusable != nil {
		return t
	}
	l.DeclareClass(class)
	t.tag, t.routes = newTag(l, o), newRouteCache()
	if t.group = groupOf(t.tag); t.tag == "" {
		t.connector = defaultConnector()
		return t
	}
	t.connector = newConnector(o.settings)
	t.connector.prepareDial(l)
	runtime.AddCleanup(t.connector, func(group string) { go closeIdle(l, group) }, t.group)
	return t
}

// RoundTrip implements [http.RoundTripper]. If the request waited in vain for a
// connection, the error is a [*loop.CheckoutError]. Other errors have the types of
// net/http's.
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	original := req
	if req.URL != nil && t.registered[req.URL.Scheme] != nil {
		resp, skipped, err := sendRegistered(t.registered[req.URL.Scheme], req)
		if err != http.ErrSkipAltProtocol {
			return resp, err
		}
		req = skipped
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
	resp.Request = original
	return resp, nil
}

// CloseIdleConnections closes the transport's idle connections, including those
// that it shares with another transport. Requests under way are not disturbed.
func (t *Transport) CloseIdleConnections() {
	if t.group != "" {
		closeIdle(t.loop, t.group)
	}
}

func closeIdle(l *loop.Loop, group string) {
	// A loop that is not running has no connections, and would not answer.
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = l.CloseIdle(ctx, group)
}
