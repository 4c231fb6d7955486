package httppool

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptrace"
	"time"

	"github.com/berth/berth/loop"
)

const (
	// maxReplays ends a request that servers drop or refuse every time.
	maxReplays = 50
	// From the third refusal on, each pause is this much longer than the last.
	refusalPause = 5 * time.Millisecond
	// legacyCancelDelay spares a quick request the goroutine that watches
	// Request.Cancel, which http.Client sets whenever it has a Timeout.
	legacyCancelDelay = 10 * time.Millisecond
)

var (
	errCancelled = errors.New("httppool: request canceled")
	errNoStreams = errors.New("httppool: the server's HTTP/2 connections accept no requests")
)

// An outcome says what became of a request that failed on one connection.
type outcome uint8

const (
	// failed: another connection would not help.
	failed outcome = iota
	// stale: the connection was found unfit, and the request is untouched.
	stale
	// refused: the server did not act on the request, though its body may be spent.
	refused
	// lost: a used connection died with no answer, and the server may have acted.
	lost
)

// A call is one RoundTrip, over as many connections as it takes.
type call struct {
	// req is the caller's request, or a copy with a fresh body.
	req   *http.Request
	ctx   context.Context
	trace *httptrace.ClientTrace
	// end frees what watches Request.Cancel. It may be called more than once.
	end func()
}

func newCall(req *http.Request) call {
	c := call{req: req, ctx: req.Context(), trace: noTrace, end: func() {}}
	if trace := httptrace.ContextClientTrace(c.ctx); trace != nil {
		c.trace = trace
	}
	//lint:ignore SA1019 callers and http.Client still set it
	if legacy := req.Cancel; legacy != nil {
		c.ctx, c.end = withLegacyCancel(c.ctx, legacy)
	}
	return c
}

func withLegacyCancel(parent context.Context, legacy <-chan struct{}) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(parent)
	select {
	case <-legacy:
		cancel(errCancelled)
	default:
	}
	watcher := time.AfterFunc(legacyCancelDelay, func() {
		select {
		case <-legacy:
			cancel(errCancelled)
		case <-ctx.Done():
		}
	})
	return ctx, func() {
		watcher.Stop()
		cancel(nil)
	}
}

func (c *call) run(to *route) (*http.Response, error) {
	for replays := 0; ; {
		asked := time.Now()
		lease, err := c.checkOut(to)
		if err != nil {
			closeBody(c.req)
			return nil, err
		}
		resp, became, err := c.try(to, lease, asked)
		switch {
		case err == nil:
			return resp, nil
		case became == stale && lease.Reused():
			// This uses up a connection that has served, so it cannot go on for ever.
			continue
		case became == stale && replays < maxReplays:
		case became == stale:
			closeBody(c.req)
			return nil, err
		case became == failed, became == lost && !isIdempotent(c.req), replays == maxReplays, c.ctx.Err() != nil:
			return nil, err
		default:
			if err := c.rewind(err); err != nil {
				return nil, err
			}
		}
		if replays++; became != lost && replays > 2 {
			c.pause(time.Duration(replays-2) * refusalPause)
		}
	}
}

// try sends the request on lease, and ends the lease unless a response holds it.
func (c *call) try(to *route, lease *loop.Conn, asked time.Time) (*http.Response, outcome, error) {
	s, ours := lease.Value().(*session)
	if !ours {
		lease.Release()
		closeBody(c.req)
		return nil, failed, fmt.Errorf("httppool: a connection to peer %q was made by other code; leave its addresses and Min unset", to.peer)
	}
	// A dial outlives its checkout, so even a first lease may follow a long idle time.
	aged := lease.Reused() || s.idleSince.Before(asked)
	if err := c.checkFit(lease, s, aged); err != nil {
		lease.Close()
		return nil, stale, err
	}
	traceGotConn(c.trace, lease, s, aged)
	var (
		resp   *http.Response
		became outcome
		err    error
	)
	if s.http2 != nil {
		resp, became, err = c.sendHTTP2(lease, s)
	} else {
		resp, became, err = c.sendHTTP1(lease, s, to)
	}
	if err == nil {
		resp.TLS = s.tls
	} else if !aged && (became == lost || s.http2 == nil) {
		became = failed
	}
	return resp, became, err
}

func (c *call) checkFit(lease *loop.Conn, s *session, aged bool) error {
	switch {
	case s.http2 != nil && !c.awaitStream(s):
		return errNoStreams
	case s.http2 == nil && aged:
		return checkSilent(lease)
	}
	return nil
}

func (c *call) checkOut(to *route) (*loop.Conn, error) {
	if c.ctx.Err() != nil {
		return nil, context.Cause(c.ctx)
	}
	if c.trace.GetConn != nil {
		c.trace.GetConn(to.firstHop[0])
	}
	var lent chan *httptrace.ClientTrace
	if c.trace != noTrace {
		lent = make(chan *httptrace.ClientTrace, 1)
		lent <- c.trace
		defer func() {
			select {
			case <-lent:
			default:
			}
		}()
	}
	lease, err := to.transport.loop.Connect(c.ctx, to.peer, loop.Contact{Addrs: to.firstHop[:], Handshake: to.handshake(lent)})
	if err == nil {
		return lease, nil
	}
	// At a plain deadline the pool's error says more, and matches it too.
	if cause := context.Cause(c.ctx); cause != nil && cause != context.DeadlineExceeded {
		return nil, cause
	}
	// http.Client needs this one bare, to report a server that speaks plain HTTP.
	if notTLS, ok := errors.AsType[tls.RecordHeaderError](err); ok && to.proxy == nil {
		return nil, notTLS
	}
	return nil, err
}

// rewind gives the request a fresh body. If there is none, cause stands.
func (c *call) rewind(cause error) error {
	if !hasBody(c.req) {
		return nil
	}
	if c.req.GetBody == nil {
		return cause
	}
	body, err := c.req.GetBody()
	if err != nil {
		return fmt.Errorf("httppool: GetBody, to replay the request: %w; the first failure: %w", err, cause)
	}
	again := *c.req
	again.Body = body
	c.req = &again
	return nil
}

func (c *call) pause(d time.Duration) {
	select {
	case <-time.After(d):
	case <-c.ctx.Done():
	}
}

// onCancel runs f if the request is cancelled before stop is called. It starts
// no goroutine until then.
func (c *call) onCancel(f func()) (stop func() bool) {
	if c.ctx.Done() == nil {
		return func() bool { return true }
	}
	return context.AfterFunc(c.ctx, f)
}

func isIdempotent(req *http.Request) bool {
	switch req.Method {
	case "", http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace:
		return true
	}
	_, keyed := req.Header["Idempotency-Key"]
	_, xKeyed := req.Header["X-Idempotency-Key"]
	return keyed || xKeyed
}

func hasBody(req *http.Request) bool { return req.Body != nil && req.Body != http.NoBody }

func closeBody(req *http.Request) {
	if req.Body != nil {
		req.Body.Close()
	}
}
