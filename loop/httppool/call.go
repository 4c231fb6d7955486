package httppool

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptrace"
	"reflect"
	"time"

	"github.com/berth/berth/loop"
	"github.com/berth/berth/loop/httppool/internal/http1"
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

// betweenCallerAndPool are the packages that a leak's report skips to find the caller.
var betweenCallerAndPool = []string{"net/http", reflect.TypeFor[Transport]().PkgPath()}

// An outcome says what became of a request that failed on one connection.
type outcome uint8

const (
	// failed: another connection would not help.
	failed outcome = iota
	// unsent: the request is untouched, because an old connection was stale or full.
	// There are only so many of those, so this needs no limit.
	unsent
	// unfit: the request is untouched, because a new connection was no good.
	unfit
	// refused: the server did not act on the request, though its body may be spent.
	refused
	// lost: the connection died with no answer, and the server may have acted.
	lost
)

// A call is one RoundTrip, over as many connections as it takes.
type call struct {
	// req is the caller's request, or a copy with a fresh body.
	req   *http.Request
	to    *route
	ctx   context.Context
	trace *httptrace.ClientTrace
	// end frees what watches Request.Cancel. It may be called more than once.
	end     func()
	replays int
	// crowdedOut counts the leases on which the request found no free HTTP/2 stream.
	crowdedOut int
}

func newCall(req *http.Request, to *route) call {
	c := call{req: req, to: to, ctx: req.Context(), trace: noTrace, end: func() {}}
	if trace := httptrace.ContextClientTrace(c.ctx); trace != nil {
		c.trace = trace
	}
	if legacy := legacyCancel(req); legacy != nil {
		c.ctx, c.end = withLegacyCancel(c.ctx, legacy)
	}
	return c
}

func legacyCancel(req *http.Request) <-chan struct{} {
	//lint:ignore SA1019 callers and http.Client still set it
	return req.Cancel
}

func withLegacyCancel(parent context.Context, legacy <-chan struct{}) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(parent)
	watcher := time.AfterFunc(legacyCancelDelay, func() {
		select {
		case <-legacy:
			// At its Timeout, http.Client closes this channel and the context expires too.
			// Leave it to the context, whose error says more.
			if !isOverdue(ctx) {
				cancel(errCancelled)
			}
		case <-ctx.Done():
		}
	})
	return ctx, func() {
		watcher.Stop()
		cancel(nil)
	}
}

func isOverdue(ctx context.Context) bool {
	deadline, timed := ctx.Deadline()
	return timed && time.Until(deadline) <= 0
}

// cancellation returns why the request has been called off, or nil.
func (c *call) cancellation() error {
	if c.ctx.Err() != nil {
		return context.Cause(c.ctx)
	}
	select {
	case <-legacyCancel(c.req):
		if isOverdue(c.ctx) {
			return context.DeadlineExceeded
		}
		return errCancelled
	default:
		return nil
	}
}

func (c *call) run() (*http.Response, error) {
	if err := c.cancellation(); err != nil {
		closeBody(c.req)
		return nil, err
	}
	for {
		asked := time.Since(origin)
		lease, err := c.checkOut()
		if err != nil {
			closeBody(c.req)
			return nil, err
		}
		resp, became, err := c.try(lease, asked)
		if err == nil {
			return resp, nil
		}
		if err := c.prepareReplay(became, err); err != nil {
			return nil, err
		}
	}
}

// prepareReplay returns nil if the request may be sent again after a try that
// failed with err. Otherwise it returns the request's error.
func (c *call) prepareReplay(became outcome, err error) error {
	switch {
	case became == unsent:
		// This says nothing against the server, so it costs no replay.
		return nil
	case became == unfit && c.replays < maxReplays:
		// The body has not been touched, so it needs no rewinding.
	case became == unfit:
		// Every new connection has been unusable. Nothing else will close the body.
		closeBody(c.req)
		return err
	case became == failed:
		// The fault is the request's or the answer's, and would come again.
		return err
	case became == lost && !isIdempotent(c.req):
		// The server may have acted, and must not act twice.
		return err
	case c.replays == maxReplays, c.ctx.Err() != nil:
		// The server turns the request away every time, or the caller has left.
		return err
	default:
		// Sending it again is safe, but some of its body may have been read.
		if c.req, err = rewound(c.req, err); err != nil {
			return err
		}
	}
	if c.replays++; became != lost && c.replays > 2 {
		c.pause(time.Duration(c.replays-2) * refusalPause)
	}
	return nil
}

// try sends the request on lease, and ends the lease unless a response holds it.
func (c *call) try(lease *loop.Conn, asked time.Duration) (resp *http.Response, became outcome, err error) {
	s, became, err := c.sessionOf(lease)
	if err != nil {
		return nil, became, err
	}
	// A dial outlives its checkout, so even a first lease may follow a long idle time.
	aged := lease.Reused() || s.idleSince < asked
	if became, err := c.claim(lease, s, aged); err != nil {
		return nil, became, err
	}
	traceGotConn(c.trace, lease, s, aged)
	if err := c.cancellation(); err != nil {
		if s.http2 != nil {
			s.http2.unreserve()
		}
		lease.Cut()
		lease.Release()
		closeBody(c.req)
		return nil, failed, explainDeadline(err, errDeadline)
	}
	if s.http2 != nil {
		resp, became, err = c.sendHTTP2(lease, s.http2, aged)
	} else if resp, became, err = c.sendHTTP1(lease, s); !aged {
		// Only a connection that the server closed while it idled is worth a replay.
		became = failed
	}
	if err != nil {
		return nil, became, explainDeadline(err, errDeadline)
	}
	resp.TLS = s.tls
	return resp, failed, nil
}

// explainDeadline replaces a context's bare deadline error, which does not say what was waited for.
func explainDeadline(err error, explained timeoutError) error {
	if err == context.DeadlineExceeded {
		return explained
	}
	return err
}

// sessionOf returns lease's session, or ends the lease if it has none to use.
func (c *call) sessionOf(lease *loop.Conn) (*session, outcome, error) {
	switch value := lease.Value().(type) {
	case *session:
		return value, failed, nil
	case nil:
		// The pool made it for the peer's minimum, before a request had supplied the handshake.
		if c.to.needsNoHandshake() {
			return &session{}, failed, nil
		}
		lease.Close()
		return nil, unsent, errors.New("httppool: the connection has had no handshake")
	default:
		lease.Release()
		closeBody(c.req)
		return nil, failed, fmt.Errorf("httppool: a connection to peer %q was made by other code, and holds a %T", c.to.peer, value)
	}
}

// claim checks that lease can carry the request, and otherwise ends it.
func (c *call) claim(lease *loop.Conn, s *session, aged bool) (outcome, error) {
	var err error
	if s.http2 != nil {
		err = c.reserveStream(lease, s.http2)
	} else if aged {
		err = checkSilent(lease, s)
	}
	switch {
	case err == nil:
		return failed, nil
	case err == errCrowded && c.crowdedOut < maxCrowdedOut:
		// The pool knows the server's stream limit by now, and may have another connection.
		c.crowdedOut++
		lease.Release()
		return unsent, err
	}
	c.crowdedOut = 0
	if lease.Close(); lease.Reused() && s.http2 == nil {
		// This closes an old connection each time, so it cannot repeat for ever.
		return unsent, err
	}
	return unfit, err
}

func (c *call) checkOut() (*loop.Conn, error) {
	if c.trace.GetConn != nil {
		c.trace.GetConn(c.to.firstHop)
	}
	contact := c.to.contact
	if c.trace != noTrace || c.to.runsUserCode() {
		w := newWaitingRequest(c.req.Context(), c.trace)
		defer w.end()
		contact = c.to.contactFor(w)
	}
	lease, err := c.to.connect(c.ctx, contact)
	if err != nil && isAnothersFailure(err) {
		// The pool fails all of a peer's waiters for one bad handshake, where net/http
		// would fail only one. So the others ask once more.
		lease, err = c.to.connect(c.ctx, contact)
	}
	if err == nil {
		lease.SetCaller(betweenCallerAndPool...)
		return lease, nil
	}
	// At a plain deadline the pool's error says more, and matches it too.
	if cause := context.Cause(c.ctx); cause != nil && cause != context.DeadlineExceeded {
		return nil, cause
	}
	c.to.traceFailedConnect(c.trace, err)
	return nil, c.to.connectError(err)
}

// rewound returns req with a fresh body. If it cannot have one, the error is cause.
func rewound(req *http.Request, cause error) (*http.Request, error) {
	if !http1.HasBody(req) {
		return req, nil
	}
	if req.GetBody == nil {
		return req, cause
	}
	body, err := req.GetBody()
	if err != nil {
		return req, fmt.Errorf("httppool: GetBody, to replay the request: %w; the first failure: %w", err, cause)
	}
	again := *req
	again.Body = body
	return &again, nil
}

func (c *call) pause(d time.Duration) {
	select {
	case <-time.After(d):
	case <-c.ctx.Done():
	}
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

func closeBody(req *http.Request) {
	if req.Body != nil {
		req.Body.Close()
	}
}
