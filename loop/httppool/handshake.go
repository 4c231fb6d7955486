package httppool

import (
	"context"
	"crypto/tls"
	"net/http/httptrace"
	"time"

	"github.com/berth/berth/loop"
)

// A session is a connection's [loop.Link.Value].
type session struct {
	tls *tls.ConnectionState
	// http2 is nil for HTTP/1.1.
	http2 *http2Conn
	// pump is nil for a connection that has a descriptor.
	pump *pump
	// idleSince is not updated for HTTP/2, whose leases share the session.
	idleSince time.Time
	// serverTimeout is the idle timeout that the server last announced, or 0.
	serverTimeout time.Duration
}

// handshake returns the route's [loop.Handshake].
func (r *route) handshake(from loan) loop.Handshake {
	return func(ctx context.Context, link loop.Link) (loop.Link, error) {
		ctx, trace := from.valuesIn(ctx), from.takeTrace()
		if !r.usesDialFunc() {
			traceConnected(trace, link.Conn)
		}
		if err := r.establish(ctx, &link, trace); err != nil {
			return link, failTry(err, ctx.Err() != nil || mayPass(err))
		}
		return link, nil
	}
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
	link.Value, link.IdleTimeout = s, max(r.settings.IdleConnTimeout, 0)
	if s.tls != nil && s.tls.NegotiatedProtocol == "h2" || s.tls == nil && r.speaksClearHTTP2() {
		if err := r.startHTTP2(ctx, s, link); err != nil {
			return err
		}
	}
	s.idleSince = time.Now()
	return nil
}

// secureFirstHop sets up TLS with the server or proxy that was dialled, if it uses TLS.
func (r *route) secureFirstHop(ctx context.Context, link *loop.Link, s *session, trace *httptrace.ClientTrace) error {
	if !r.firstHopIsSecure() {
		return nil
	}
	if hasTLSDial(r.settings) {
		// The dial function may have left the handshake for later.
		if conn, ok := link.Value.(*tls.Conn); ok {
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

func (o *options) speaksClearHTTP2() bool {
	return o.settings.Protocols.UnencryptedHTTP2() && !o.settings.Protocols.HTTP1()
}

// needsNoHandshake reports whether a bare socket can carry the route's requests.
func (r *route) needsNoHandshake() bool {
	return r.proxy == nil && !r.secure && !r.usesDialFunc() && !r.speaksClearHTTP2()
}
