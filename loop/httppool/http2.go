package httppool

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/berth/berth/loop"
)

// maxStreams bounds the requests on one connection, whatever the server allows.
const maxStreams = 1000

// streamGrace is about how long a request waits for room on a full connection.
const streamGrace = time.Second

// hasHTTP2 is false if GODEBUG or a build tag has taken HTTP/2 out of net/http.
func hasHTTP2() bool {
	var t http.Transport
	t.CloseIdleConnections() // makes it set up its protocols
	return t.TLSNextProto["h2"] != nil
}

// startHTTP2 hands the connection to net/http, and waits for the server to say
// how many streams, and so leases, it may have.
func (s *session) startHTTP2(ctx context.Context, link *loop.Link) (err error) {
	conn := &settingsWatcher{Conn: link.Conn, settled: make(chan error, 1)}
	// TLS is done, so to net/http this is HTTP/2 on a plain connection.
	t := &http.Transport{
		Protocols:             new(http.Protocols),
		ExpectContinueTimeout: continueTimeout,
		DialContext:           func(context.Context, string, string) (net.Conn, error) { return conn, nil },
	}
	t.Protocols.SetUnencryptedHTTP2(true)
	if s.http2, err = t.NewClientConn(ctx, "http", conn.RemoteAddr().String()); err != nil {
		return err
	}
	select {
	case err = <-conn.settled:
	case <-ctx.Done():
		err = ctx.Err()
	}
	s.streams = s.http2.Available()
	// The pool takes a connection of one lease for unshared, and would not reuse
	// it while net/http's reader waits on it.
	link.MaxLeases = min(max(s.streams, 2), maxStreams)
	return err
}

// awaitStream reports whether the connection has room for a request. net/http
// counts a stream for a moment after its lease ends, and a cancelled one until
// the server answers a ping, so a full connection is given a little time.
func (c *call) awaitStream(s *session) bool {
	for pause := time.Millisecond; ; pause *= 2 {
		// Streams come and go between these calls, so the count is taken on both sides.
		before := s.http2.InFlight()
		if s.http2.Available() > 0 {
			return true
		}
		full := s.streams > 1 && max(before, s.http2.InFlight()) >= s.streams
		if !full || pause > streamGrace || s.http2.Err() != nil || c.ctx.Err() != nil {
			return false
		}
		c.pause(pause)
	}
}

// A settingsWatcher reports when the server's first frame, its SETTINGS, has been
// dealt with: that is when the reader comes back for more.
type settingsWatcher struct {
	net.Conn
	settled chan error
	// length is the first frame's, taken from its first three bytes.
	seen, length int
	reported     bool
}

func (w *settingsWatcher) Read(p []byte) (int, error) {
	const lengthBytes, frameHeaderBytes = 3, 9
	if !w.reported && w.seen >= frameHeaderBytes+w.length {
		w.reported = true
		offer(w.settled, nil)
	}
	n, err := w.Conn.Read(p)
	if w.reported {
		return n, err
	}
	for i := 0; i < n && w.seen+i < lengthBytes; i++ {
		w.length = w.length<<8 | int(p[i])
	}
	if w.seen += n; err != nil {
		offer(w.settled, err)
	}
	return n, err
}

func (w *settingsWatcher) Close() error {
	offer(w.settled, errors.New("the server chose HTTP/2 but did not start with valid settings"))
	return w.Conn.Close()
}

func (c *call) sendHTTP2(lease *loop.Conn, s *session) (*http.Response, outcome, error) {
	resp, err := s.http2.RoundTrip(c.req)
	if err != nil {
		became := http2Outcome(err)
		if s.http2.Err() != nil {
			lease.Close()
		} else if became == lost {
			// The connection lives, so the error came from the request's body.
			became = failed
		}
		lease.Release()
		if c.ctx.Err() != nil {
			return nil, failed, context.Cause(c.ctx)
		}
		return nil, became, err
	}
	empty := resp.ContentLength == 0 || resp.StatusCode == http.StatusNotModified || c.req.Method == http.MethodHead
	if empty && len(resp.Trailer) == 0 {
		// Callers often neither read nor close an empty body.
		lease.Release()
		c.end()
	} else {
		resp.Body = &stream{source: resp.Body, lease: lease, stopWatching: c.onCancel(lease.Release), end: c.end}
	}
	return resp, failed, nil
}

// streamError has the shape that net/http's own converts to, through errors.As.
type streamError struct {
	StreamID uint32
	Code     uint32
	Cause    error
}

func (streamError) Error() string { return "HTTP/2 stream error" }

// unsentErrors are the texts of net/http's unexported errors for a request that
// the server has not processed.
var unsentErrors = []string{"client conn not usable", "client conn could not be established", "graceful shutdown GOAWAY"}

func http2Outcome(err error) outcome {
	const refusedStream = 7
	if reset, ok := errors.AsType[streamError](err); ok && reset.Code == refusedStream {
		return refused
	}
	for _, text := range unsentErrors {
		if strings.HasSuffix(err.Error(), text) {
			return refused
		}
	}
	if isConnectionLoss(err) {
		return lost
	}
	return failed
}

// A stream is the body of an HTTP/2 response, and holds its lease.
type stream struct {
	source       io.ReadCloser
	lease        *loop.Conn
	stopWatching func() bool
	end          func()
	closed       atomic.Bool
	err          error
}

func (s *stream) Read(p []byte) (n int, err error) {
	if s.err == nil {
		if n, s.err = s.source.Read(p); s.err != nil {
			s.Close()
		}
	}
	return n, s.err
}

// Close frees the stream first, so that the next lease finds room.
func (s *stream) Close() error {
	// net/http would return the unread bytes to the server's window twice.
	if s.closed.Swap(true) {
		return nil
	}
	err := s.source.Close()
	s.stopWatching()
	s.lease.Release()
	s.end()
	return err
}
