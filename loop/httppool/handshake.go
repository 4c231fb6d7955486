package httppool

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"time"

	"github.com/berth/berth/loop"
)

// A session is a connection's [loop.Link.Value].
type session struct {
	tls *tls.ConnectionState
	// http2 is nil for HTTP/1.1.
	http2 *http.ClientConn
	// streams is how many the HTTP/2 server allowed at the start.
	streams int
	// idleSince is not updated for HTTP/2, whose leases share the session.
	idleSince time.Time
}

// handshake returns the route's [loop.Handshake]. The pool keeps it for later
// dials, so a request lends its trace through a channel and can take it back.
func (r *route) handshake(lent <-chan *httptrace.ClientTrace) loop.Handshake {
	return func(ctx context.Context, link loop.Link) (loop.Link, error) {
		trace := noTrace
		select {
		case trace = <-lent:
		default:
		}
		traceConnected(trace, link.Conn)
		err := r.establish(ctx, &link, trace)
		if err != nil && ctx.Err() == nil && !isConnectionLoss(err) {
			// A bad certificate or a proxy's refusal would only come again.
			err = loop.Permanent(err)
		}
		return link, err
	}
}

func (r *route) establish(ctx context.Context, link *loop.Link, trace *httptrace.ClientTrace) error {
	s := &session{}
	link.Value = s
	if r.proxy != nil {
		if err := r.passProxy(ctx, link, s, trace); err != nil {
			return &net.OpError{Op: "proxyconnect", Net: "tcp", Err: err}
		}
	}
	if r.secure {
		if err := s.startTLS(ctx, link, r.tlsConfig(r.origin, r.onlyHTTP1), trace); err != nil {
			return err
		}
		if s.tls.NegotiatedProtocol == "h2" {
			if err := s.startHTTP2(ctx, link); err != nil {
				return err
			}
		}
	}
	s.idleSince = time.Now()
	return nil
}

func (r *route) tlsConfig(addr string, onlyHTTP1 bool) *tls.Config {
	cfg := r.transport.tls.Clone()
	if cfg.ServerName == "" {
		cfg.ServerName, _, _ = net.SplitHostPort(addr)
	}
	if onlyHTTP1 {
		cfg.NextProtos = nil
	}
	return cfg
}

func (s *session) startTLS(ctx context.Context, link *loop.Link, cfg *tls.Config, trace *httptrace.ClientTrace) error {
	if trace.TLSHandshakeStart != nil {
		trace.TLSHandshakeStart()
	}
	conn := tls.Client(link.Conn, cfg)
	var state tls.ConnectionState
	err := conn.HandshakeContext(ctx)
	if err == nil {
		state = conn.ConnectionState()
		link.Conn, s.tls = conn, &state
	}
	if trace.TLSHandshakeDone != nil {
		trace.TLSHandshakeDone(state, err)
	}
	return err
}

// isConnectionLoss tells a broken connection from an answer that was not wanted.
// A TLS alert is a *net.OpError too, with another Op.
func isConnectionLoss(err error) bool {
	for ; err != nil; err = errors.Unwrap(err) {
		op, _ := err.(*net.OpError)
		if err == io.EOF || err == io.ErrUnexpectedEOF || err == net.ErrClosed || op != nil && (op.Op == "read" || op.Op == "write") {
			return true
		}
	}
	return false
}
