package httppool

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"time"

	"github.com/berth/berth/loop"
	"github.com/berth/berth/loop/httppool/internal/http1"
	"github.com/berth/berth/loop/httppool/internal/stall"
)

// These stand in for the timeouts that a server leaves at zero.
const (
	defaultHeaderTimeout = 10 * time.Second
	defaultIdleTimeout   = 2 * time.Minute
	// A client may stall a request or a response for stallTimeout, but only for
	// crowdedStallTimeout while others wait for its slot.
	stallTimeout        = time.Minute
	crowdedStallTimeout = 4 * time.Second
	stallTick           = 500 * time.Millisecond
)

// ListenAndServe listens on s.Addr under l's cap, and calls [Serve]. It waits until l runs.
func ListenAndServe(l *loop.Loop, s *http.Server) error {
	port := ":80"
	if prepare(s); hasCertificate(s) {
		port = ":443"
	}
	ln, err := l.ListenContext(context.Background(), "tcp", cmp.Or(s.Addr, port))
	if err != nil {
		return err
	}
	return Serve(s, ln)
}

// Serve serves s on ln, a listener from [loop.Loop.ListenContext], with TLS if s.TLSConfig
// has a certificate. Like [http.Server.Serve] it closes ln, and returns
// [http.ErrServerClosed] after Shutdown or Close.
//
// Idle clients give way to others, on HTTP/2 with a GOAWAY. While slots are short, each response
// ends its connection with "Connection: close" or GOAWAY, so that busy clients take turns.
//
// Timeouts that s leaves at zero get defaults: 10 seconds for a header, 2 minutes between
// requests, and one minute without progress in a request's body or a response, or 4
// seconds while slots are short. A negative timeout means none, as it does in net/http.
//
// Serve sets those fields of s, and wraps its Handler, ConnState and ConnContext.
func Serve(s *http.Server, ln net.Listener) error {
	defer ln.Close()
	prepare(s)
	watched := watchedListener{ln, stall.Policy{Reads: s.ReadTimeout == 0, Writes: s.WriteTimeout == 0, Tick: stallTick}}
	if hasCertificate(s) {
		return s.ServeTLS(watched, "", "")
	}
	return s.Serve(watched)
}

func hasCertificate(s *http.Server) bool {
	cfg := s.TLSConfig
	return len(cfg.Certificates) > 0 || cfg.GetCertificate != nil || cfg.GetConfigForClient != nil
}

// preparing admits one call of prepare at a time. A server may be served on two
// listeners at once, and its fields must be set once, before either reads them.
var preparing = make(chan struct{}, 1)

func prepare(s *http.Server) {
	preparing <- struct{}{}
	defer func() { <-preparing }()
	if s.TLSConfig == nil {
		s.TLSConfig = new(tls.Config) // or net/http would set it, while another Serve reads it
	}
	if _, done := s.Handler.(*serverHooks); done {
		return
	}
	hooks := &serverHooks{handler: s.Handler, connState: s.ConnState, connContext: s.ConnContext}
	if s.Handler == nil {
		hooks.handler = http.DefaultServeMux
	}
	s.Handler, s.ConnState, s.ConnContext = hooks, hooks.noteState, hooks.addConn
	// Where these two are zero, net/http uses ReadTimeout.
	if s.ReadTimeout == 0 {
		s.ReadHeaderTimeout = cmp.Or(s.ReadHeaderTimeout, defaultHeaderTimeout)
		s.IdleTimeout = cmp.Or(s.IdleTimeout, defaultIdleTimeout)
	}
}

// serverHooks stand in front of a server's own.
type serverHooks struct {
	handler     http.Handler
	connState   func(net.Conn, http.ConnState)
	connContext func(context.Context, net.Conn) context.Context
}

// connKey is the context key of a request's *servedClient.
type connKey struct{}

func (h *serverHooks) addConn(ctx context.Context, c net.Conn) context.Context {
	if watched, ok := layerOf[*servedClient](c); ok {
		ctx = context.WithValue(ctx, connKey{}, watched)
	}
	if h.connContext != nil {
		return h.connContext(ctx, c)
	}
	return ctx
}

func (h *serverHooks) noteState(c net.Conn, state http.ConnState) {
	if watched, ok := layerOf[*servedClient](c); ok {
		if watched.SetActive(state == http.StateActive); state == http.StateIdle {
			watched.prepareGoAway(c)
		}
		reportState(c, state, !watched.ServedHTTP1()) // this finds HTTP/2 without TLS too
	} else {
		ConnState(c, state)
	}
	if h.connState != nil {
		h.connState(c, state)
	}
}

func (h *serverHooks) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	conn, ours := req.Context().Value(connKey{}).(*servedClient)
	if !ours {
		h.handler.ServeHTTP(w, req)
		return
	}
	// PRI is a preface which net/http has not taken up.
	if req.ProtoMajor == 2 && req.Method != "PRI" && !conn.admitStream(w) {
		panic(http.ErrAbortHandler) // to return would answer 200
	}
	if isCrowded(conn) && !http1.IsUpgrade(req.Header) {
		// On HTTP/2, net/http sends a GOAWAY for this.
		w.Header().Set("Connection", "close")
	}
	conn.Serve(h.handler, w, req)
}

func isCrowded(c net.Conn) bool {
	served, ok := layerOf[interface{ Crowded() bool }](c)
	return ok && served.Crowded()
}

type watchedListener struct {
	net.Listener
	policy stall.Policy
}

func (ln watchedListener) Accept() (net.Conn, error) {
	conn, err := ln.Listener.Accept()
	if err != nil {
		return nil, err
	}
	if _, secured := conn.(*tls.Conn); secured {
		conn.Close()
		return nil, errors.New("httppool: Serve was given a TLS listener; give it the listener beneath, and set the server's TLSConfig")
	}
	policy := ln.policy
	policy.Patience = func() time.Duration {
		if isCrowded(conn) {
			return crowdedStallTimeout
		}
		return stallTimeout
	}
	return &servedClient{Conn: stall.Watch(conn, policy)}, nil
}
