package httppool

import (
	"context"
	"errors"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/berth/berth/loop"
	"github.com/berth/berth/loop/httppool/internal/h2wire"
	"github.com/berth/berth/loop/httppool/internal/nethttp"
)

const (
	// A request that finds its connection full pauses for 1 ms, 2 ms and so on up to
	// maxCrowdedPause, and then asks the pool again. After maxCrowdedOut such rounds,
	// about a second, it retires the connection.
	maxCrowdedPause = 16 * time.Millisecond
	maxCrowdedOut   = 30
)

var errCrowded = errors.New("httppool: the server's HTTP/2 connection has no free stream")

// An http2Conn is a connection that net/http speaks HTTP/2 on. Each of its
// leases stands for one stream.
type http2Conn struct {
	*http.ClientConn
	wire *h2wire.Wire
	// queues says that requests beyond the server's limit wait inside net/http.
	queues bool
	// drained gets a value when the last stream ends.
	drained chan struct{}

	// handle is the first lease, through which the pool is told of a new stream
	// limit. It is set before hasHandle is.
	handle            *loop.Conn
	leased, hasHandle atomic.Bool
	// misdirected says that the server has answered 421, so that later requests need a new connection.
	misdirected atomic.Bool
}

// startHTTP2 hands the connection to net/http, and waits for the server to say
// how many streams, and so leases, it may have.
func (r *route) startHTTP2(ctx context.Context, s *session, link *loop.Link) (err error) {
	h := &http2Conn{drained: make(chan struct{}, 1)}
	h.queues = r.settings.HTTP2 != nil && r.settings.HTTP2.StrictMaxConcurrentRequests
	h.wire = h2wire.New(link.Conn, h.passOnLimit)
	if h.ClientConn, err = r.http2.NewClientConn(context.WithValue(ctx, wireKey{}, h.wire), "http", r.firstHop); err != nil {
		return err
	}
	h.wire.Pinger.Watch(h.ClientConn, r.settings.HTTP2)
	h.SetStateHook(func(*http.ClientConn) {
		if h.InFlight() == 0 {
			offer(h.drained, struct{}{})
		}
	})
	if err := h.wire.AwaitStreams(ctx); err != nil {
		h.Close()
		return err
	}
	if s.http2 = h; r.reusesConnections() {
		// The pool shares a connection only if it starts with two leases or more.
		// The first lease passes on a lower limit.
		link.MaxLeases = max(h.maxLeases(), 2)
	}
	return nil
}

type wireKey struct{}

// newHTTP2Transport returns a transport that speaks on the connection in a dial's context, and
// pools nothing. Any TLS is already set up, so to net/http this is HTTP/2 in the clear.
func newHTTP2Transport(settings *http.Transport) *http.Transport {
	t := &http.Transport{
		Protocols: new(http.Protocols),
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return ctx.Value(wireKey{}).(net.Conn), nil
		},
		HTTP2:                  settings.HTTP2,
		DisableCompression:     settings.DisableCompression,
		ExpectContinueTimeout:  settings.ExpectContinueTimeout,
		ResponseHeaderTimeout:  settings.ResponseHeaderTimeout,
		MaxResponseHeaderBytes: settings.MaxResponseHeaderBytes,
	}
	t.Protocols.SetUnencryptedHTTP2(true)
	return t
}

func (h *http2Conn) maxLeases() int {
	if h.queues {
		return h2wire.MaxStreams
	}
	return max(h.wire.StreamLimit(), 1)
}

// passOnLimit tells the pool the server's stream limit. net/http's reader and the first
// request may call it at once, so each repeats until the limit it sent is the current one.
func (h *http2Conn) passOnLimit() {
	if !h.hasHandle.Load() {
		return
	}
	for told := 0; told != h.maxLeases(); {
		told = h.maxLeases()
		_ = h.handle.SetMaxLeases(told) // fails only where keep-alive is off, and one lease is all
	}
}

// reserveStream takes a stream for the request. net/http counts a stream for a
// moment after its lease ends, and a cancelled one until the server answers a
// ping, so a full connection is given a little time.
func (c *call) reserveStream(lease *loop.Conn, h *http2Conn) error {
	if !h.leased.Swap(true) {
		h.handle = lease
		h.hasHandle.Store(true)
		h.passOnLimit()
	}
	if h.wire.Pinger.IsSuspect() {
		return errPingUnanswered
	}
	for pause := time.Millisecond; ; pause *= 2 {
		switch {
		case h.Err() != nil, h.wire.GoingAway(), h.misdirected.Load():
			return h2wire.ErrNoStreams
		case h.queues, h.Reserve() == nil:
			return nil
		case pause > maxCrowdedPause && h.InFlight() < h.wire.StreamLimit():
			// There is room, so net/http has some other reason to refuse.
			return h2wire.ErrNoStreams
		case pause > maxCrowdedPause, c.ctx.Err() != nil:
			return errCrowded
		}
		c.pause(pause)
	}
}

func (h *http2Conn) unreserve() {
	if !h.queues {
		h.Release()
	}
}

func (c *call) sendHTTP2(lease *loop.Conn, h *http2Conn, aged bool) (*http.Response, outcome, error) {
	h.wire.Pinger.NoteRequest()
	req, upload := watchUpload(c.req)
	resp, err := h.RoundTrip(req)
	if err == nil {
		if resp.StatusCode == http.StatusMisdirectedRequest {
			h.misdirected.Store(true)
		}
		return c.attachStream(resp, lease, h, upload), failed, nil
	}
	became, dead := http2Outcome(err), h.Err() != nil
	if dead || h.queues && nethttp.IsUnsent(err) {
		lease.Close()
	}
	cause := c.cancellation()
	if cause != nil {
		lease.Cut()
	}
	if c.endStream(lease); cause != nil {
		return nil, failed, cause
	}
	if dead && h.wire.Pinger.GaveUp() {
		became, err = lost, errPingUnanswered
	}
	switch {
	case became != lost:
	case !dead:
		// The connection lives, so the error came from the request's body.
		became = failed
	case !aged && (!h.wire.GoingAway() || c.replays > 0):
		// A new connection that dies is the server's failure, and is not replayed. The
		// exception is one try after a GOAWAY, since a new server may be starting.
		became = failed
	}
	return nil, became, err
}

// endStream ends the lease of a stream. It may be called more than once.
func (c *call) endStream(lease *loop.Conn) {
	if c.to.reusesConnections() {
		lease.Release()
	} else {
		lease.Close()
	}
}

func http2Outcome(err error) outcome {
	switch {
	case nethttp.IsRefusedStream(err), nethttp.IsUnsent(err):
		return refused
	case isConnectionLoss(err), nethttp.IsConnectionLost(err):
		return lost
	}
	return failed
}
