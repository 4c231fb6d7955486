package httppool

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"sync/atomic"
	"weak"

	"github.com/berth/berth/loop"
	"github.com/berth/berth/loop/httppool/internal/nethttp"
)

// A connector holds what a transport needs to make connections and to use them.
//
// The pool caches contacts for longer than a transport may live, so a contact refers to
// its connector weakly. That lets a dropped transport's keys and functions be collected.
type connector struct {
	self weak.Pointer[connector]
	// settings only holds values, and has no Proxy.
	settings *http.Transport
	// http2 starts HTTP/2 on all of the connector's connections, which saves each a transport of its own.
	http2 *http.Transport
	// dialer is set if the user's dial function is a method of a net.Dialer.
	dialer *net.Dialer
	// sessions is nil if TLS sessions are not resumed, or the user's cache holds them.
	sessions tls.ClientSessionCache
}

var errTransportDropped = errors.New("httppool: the peer's transport is no longer in use")

// newConnector takes over settings.
func newConnector(settings *http.Transport) *connector {
	c := &connector{settings: settings, http2: newHTTP2Transport(settings)}
	c.self, settings.Proxy = weak.Make(c), nil
	c.prepareTLS()
	return c
}

var theDefaultConnector atomic.Pointer[connector]

// defaultConnector serves all transports without a tag. They share their peers, so the
// contact that one of them left must go on working for the others.
func defaultConnector() *connector {
	if theDefaultConnector.Load() == nil {
		theDefaultConnector.CompareAndSwap(nil, newConnector(nethttp.DefaultSettings()))
	}
	return theDefaultConnector.Load()
}

// contactFor returns the route's contact, whose dials run on behalf of w.
func (r *route) contactFor(w *waitingRequest) loop.Contact {
	contact, owner, to := r.contact, r.self, r.destination
	contact.Handshake = func(ctx context.Context, link loop.Link) (loop.Link, error) {
		if c := owner.Value(); c != nil {
			return (&route{connector: c, destination: to}).handshake(ctx, link, w)
		}
		return link, failTry(errTransportDropped, false)
	}
	if r.usesDialFunc() {
		contact.Dial = func(ctx context.Context) (loop.Link, error) {
			if c := owner.Value(); c != nil {
				return (&route{connector: c, destination: to}).dial(w.valuesIn(ctx))
			}
			return loop.Link{}, failTry(errTransportDropped, false)
		}
	}
	return contact
}

// reusesConnections is false under either of net/http's ways to turn keep-alive off.
func (c *connector) reusesConnections() bool {
	return !c.settings.DisableKeepAlives && c.settings.MaxIdleConnsPerHost >= 0
}
