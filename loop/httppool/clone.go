package httppool

import (
	"context"
	"errors"
	"net"
	"net/http"
	"time"

	"github.com/berth/berth/loop"
	"github.com/berth/berth/loop/httppool/internal/nethttp"
	"github.com/berth/berth/loop/internal/methodvalue"
)

// net/http itself connects for a Clone of NewClient's transport, and for a WebSocket over
// TLS. The settings in this file keep those connections under the cap.

//lint:file-ignore SA1019 Dial and DialTLS are deprecated, and still honoured

const (
	// The loop cannot tell when a clone's connection is idle, so these two free its slot.
	cloneIdleConns = 2
	// The odd nanosecond tells this timeout from one that a user has chosen.
	cloneIdleTimeout = time.Second + 1
)

func capClones(l *loop.Loop, t *http.Transport) {
	plain := &cappedDialer{loop: l, given: t.DialContext, idleTimeout: t.IdleConnTimeout}
	if t.MaxIdleConns = cloneIdleConns; t.IdleConnTimeout <= 0 || t.IdleConnTimeout > cloneIdleTimeout {
		t.IdleConnTimeout = cloneIdleTimeout
	}
	if d := nethttp.DialerOf(t); isOrdinary(d) {
		plain.timeout = d.Timeout
	} else if nethttp.HasPlainDial(t) {
		plain.dial = preferContext(t.DialContext, t.Dial)
	}
	if t.DialContext = plain.DialContext; nethttp.HasTLSDial(t) {
		secure := &cappedDialer{loop: l, given: t.DialTLSContext, dial: onlyHTTP1(preferContext(t.DialTLSContext, t.DialTLS))}
		t.DialTLSContext = secure.DialContext
	}
}

// uncap undoes capClones, for settings whose connections the loop is to pool.
func uncap(t *http.Transport) {
	if t.IdleConnTimeout == cloneIdleTimeout {
		t.IdleConnTimeout = 0
		if d := cappedDialerOf(t.DialContext); d != nil {
			t.IdleConnTimeout = d.idleTimeout
		}
	}
	for _, field := range []*dialFunc{&t.DialContext, &t.DialTLSContext} {
		if d := cappedDialerOf(*field); d != nil {
			*field = d.given
		}
	}
}

// cappedDialerOf returns nil if dial is some other function.
func cappedDialerOf(dial dialFunc) *cappedDialer {
	return methodvalue.Receiver[cappedDialer](dial, new(cappedDialer).DialContext)
}

// A cappedDialer makes connections that each hold a slot until they are closed.
type cappedDialer struct {
	loop *loop.Loop
	// These are what the transport's dial field and its IdleConnTimeout held before.
	given       dialFunc
	idleTimeout time.Duration
	// dial is nil if the loop dials, within timeout if that is set.
	dial    dialFunc
	timeout time.Duration
}

func (d *cappedDialer) DialContext(ctx context.Context, network, addr string) (net.Conn, error) {
	if d.loop == nil {
		return nil, errNoLoop
	}
	if d.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, d.timeout)
		defer cancel()
	}
	contact := loop.Contact{Class: class, Network: network, Addrs: []string{addr}}
	switch counted := ctx.Value(hasSlot{}) != nil; {
	case counted && d.dial == nil:
		return d.loop.DialContext(ctx, network, addr)
	case counted:
		return d.dial(ctx, network, addr)
	case d.dial != nil:
		contact.Dial = func(try context.Context) (loop.Link, error) {
			conn, err := d.dial(withValues{try, ctx}, network, addr)
			return loop.Link{Conn: conn}, err
		}
	}
	return d.loop.Open(ctx, addr, contact)
}

// onlyHTTP1 refuses a connection that has agreed on HTTP/2. net/http would not see that
// through the loop's wrapper, and would speak HTTP/1.1 on it.
func onlyHTTP1(dial dialFunc) dialFunc {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := dial(ctx, network, addr)
		secured, ok := conn.(tlsConn)
		if err != nil || !ok {
			return conn, err
		}
		var s session
		if err = s.shakeHands(ctx, secured, noTrace); err == nil && s.tls.NegotiatedProtocol == "h2" && ctx.Value(hasSlot{}) == nil {
			err = errors.New("httppool: a Clone cannot speak HTTP/2 through DialTLSContext; give the clone to WithSettings")
		}
		if err != nil {
			conn.Close()
			return nil, err
		}
		return conn, nil
	}
}
