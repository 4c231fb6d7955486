package httppool

import (
	"context"
	"crypto/tls"
	"net"
	"net/http/httptrace"
	"slices"

	"github.com/berth/berth/loop/httppool/internal/nethttp"
)

// maxTLSSessions bounds the routes for which a transport can resume TLS.
const maxTLSSessions = 4096

// prepareTLS completes the connector's own copy of the TLS config.
func (c *connector) prepareTLS() {
	if c.settings.TLSClientConfig == nil {
		c.settings.TLSClientConfig = &tls.Config{}
	}
	cfg, enabled := c.settings.TLSClientConfig, c.settings.Protocols
	if len(cfg.NextProtos) == 0 {
		cfg.NextProtos = nethttp.CompleteNextProtos(nil, enabled)
	}
	cfg.NextProtos = slices.DeleteFunc(slices.Clone(cfg.NextProtos), func(protocol string) bool {
		return protocol == "h2" && !enabled.HTTP2() || protocol == "http/1.1" && !enabled.HTTP1()
	})
	// A resumed session would skip these two callbacks.
	checksEachTime := cfg.VerifyPeerCertificate != nil || cfg.GetClientCertificate != nil
	if cfg.ClientSessionCache == nil && !cfg.SessionTicketsDisabled && !checksEachTime {
		c.sessions = tls.NewLRUClientSessionCache(maxTLSSessions)
	}
}

// routeSessions keeps the TLS sessions of one hop of a route apart. crypto/tls
// keys them by host name alone, so servers on two ports would displace each
// other's, and a server could link visits that came through different proxies.
type routeSessions struct {
	all tls.ClientSessionCache
	key string
}

func (r routeSessions) Get(string) (*tls.ClientSessionState, bool) { return r.all.Get(r.key) }
func (r routeSessions) Put(_ string, s *tls.ClientSessionState)    { r.all.Put(r.key, s) }

// tlsClient wraps conn, which leads to addr: the route's origin or its proxy.
func (r *route) tlsClient(conn net.Conn, addr string, onlyHTTP1 bool) *tls.Conn {
	cfg := r.settings.TLSClientConfig.Clone()
	if cfg.ServerName == "" {
		cfg.ServerName, _, _ = net.SplitHostPort(addr)
	}
	if onlyHTTP1 {
		cfg.NextProtos = nil
	}
	if r.sessions != nil {
		cfg.ClientSessionCache = routeSessions{r.sessions, r.peer + " " + addr}
	}
	return tls.Client(conn, cfg)
}

// startTLS is shakeHands within TLSHandshakeTimeout.
func (r *route) startTLS(ctx context.Context, s *session, conn *tls.Conn, trace *httptrace.ClientTrace) error {
	if limit := r.settings.TLSHandshakeTimeout; limit > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, limit, errHandshakeTimeout)
		defer cancel()
	}
	return s.shakeHands(ctx, conn, trace)
}

// A tlsConn is a *tls.Conn, or another library's, from DialTLSContext.
type tlsConn interface {
	ConnectionState() tls.ConnectionState
}

func (s *session) shakeHands(ctx context.Context, conn tlsConn, trace *httptrace.ClientTrace) error {
	if trace.TLSHandshakeStart != nil {
		trace.TLSHandshakeStart()
	}
	var state tls.ConnectionState
	var err error
	if lazy, ok := conn.(interface{ HandshakeContext(context.Context) error }); ok {
		err = lazy.HandshakeContext(ctx)
	}
	if err == nil {
		state = conn.ConnectionState()
		s.tls = &state
	} else if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	if trace.TLSHandshakeDone != nil {
		trace.TLSHandshakeDone(state, err)
	}
	return err
}
