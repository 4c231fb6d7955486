package httppool

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http/httptrace"
	"time"

	"github.com/berth/berth/loop"
	"github.com/berth/berth/loop/httppool/internal/nethttp"
)

// Times are kept as durations since origin, because time.Since is cheaper than time.Now.
var origin = time.Now()

// A session is a connection's [loop.Link.Value].
type session struct {
	tls *tls.ConnectionState
	// http2 is nil for HTTP/1.1.
	http2 *http2Conn
	// pump is nil for a connection that has a descriptor.
	pump *pump
	// dialled is what a dial function returned, or the TLS layer over that. Without
	// a dial function it is nil.
	dialled net.Conn
	// direct is dialled, if that can send a file without copying it.
	direct io.ReaderFrom
	// idleSince is not updated for HTTP/2, whose leases share the session.
	idleSince time.Duration
	// quick says that the last exchange took less than quickExchange.
	quick bool
	// serverTimeout is the idle timeout that the server last announced, or 0.
	serverTimeout time.Duration
}

// handshake is the route's [loop.Handshake].
func (r *route) handshake(ctx context.Context, link loop.Link, w *waitingRequest) (loop.Link, error) {
	ctx, trace := w.valuesIn(ctx), w.takeTrace()
	if trace != noTrace && !r.usesDialFunc() {
		traceConnect(trace, link.Conn.RemoteAddr(), nil)
	}
	opaque, _ := link.Conn.(*pump)
	if err := r.establish(ctx, &link, trace); err != nil {
		if opaque != nil {
			// As in net/http, a dial function's connection is closed before the request fails.
			opaque.Close()
		}
		return link, failTry(err, ctx.Err() != nil || isRetryable(err))
	}
	return link, nil
}

// establish takes a new connection through the proxy, TLS and the start of HTTP/2.
func (r *route) establish(ctx context.Context, link *loop.Link, trace *httptrace.ClientTrace) error {
	s := &session{}
	s.pump, _ = link.Conn.(*pump)
	if err := r.secureFirstHop(ctx, link, s, trace); err != nil {
		return r.blameProxy(err)
	}
	if r.proxy != nil && !r.forwarded {
		if err := r.passProxy(ctx, link.Conn); err != nil {
			return err
		}
		if r.secure {
			conn := r.tlsClient(link.Conn, r.origin, r.onlyHTTP1)
			if err := r.startTLS(ctx, s, conn, trace); err != nil {
				return err
			}
			link.Conn = conn
		}
	}
	if r.usesDialFunc() {
		s.dialled = withoutPump(link.Conn)
		s.direct, _ = s.dialled.(io.ReaderFrom)
	}
	link.Value, link.IdleTimeout = s, max(r.settings.IdleConnTimeout, 0)
	link.KeepUnread = true // checkSilent looks for stray bytes, at every reuse and through a pump too
	if s.tls != nil && s.tls.NegotiatedProtocol == "h2" || s.tls == nil && r.speaksClearHTTP2() {
		if err := r.startHTTP2(ctx, s, link); err != nil {
			return err
		}
	}
	s.idleSince = time.Since(origin)
	return nil
}

// secureFirstHop sets up TLS with the server or proxy that was dialled, if it uses TLS.
func (r *route) secureFirstHop(ctx context.Context, link *loop.Link, s *session, trace *httptrace.ClientTrace) error {
	if !r.firstHopIsSecure() {
		return nil
	}
	if nethttp.HasTLSDial(r.settings) {
		// The dial function may have left the handshake for later.
		if conn, ok := link.Value.(tlsConn); ok {
			return s.shakeHands(ctx, conn, trace)
		}
		return nil
	}
	conn := r.tlsClient(link.Conn, r.firstHop, r.onlyHTTP1 || r.proxy != nil)
	if err := r.startTLS(ctx, s, conn, trace); err != nil {
		return err
	}
	link.Conn = conn
	return nil
}

func (c *connector) speaksClearHTTP2() bool {
	return c.settings.Protocols.UnencryptedHTTP2() && !c.settings.Protocols.HTTP1()
}

// needsNoHandshake reports whether a bare socket can carry the route's requests.
func (r *route) needsNoHandshake() bool {
	return r.proxy == nil && !r.secure && !r.usesDialFunc() && !r.speaksClearHTTP2()
}
