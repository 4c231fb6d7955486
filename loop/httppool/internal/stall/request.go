package stall

import (
	"io"
	"net/http"
	"sync/atomic"
	"time"
)

// Serve runs handler for a request that came on c.
func (c *Conn) Serve(handler http.Handler, w http.ResponseWriter, req *http.Request) {
	hasBody := c.policy.Reads && req.ContentLength != 0
	own, isHTTP2 := w.(http2Writer)
	if !isHTTP2 || req.ProtoMajor != 2 {
		if c.state.Or(servedHTTP1); hasBody {
			c.state.Or(bodyPending)
		}
		handler.ServeHTTP(w, req)
		return
	}
	s := &stream{http2Writer: own, conn: c}
	c.working.Add(1)
	c.state.Or(multiplexed)
	// What is left after the handler has returned is for the client to take.
	defer s.beginWait()
	if hasBody {
		req.Body = streamBody{req.Body, s}
	}
	handler.ServeHTTP(s, req)
}

// http2Writer has the methods of net/http's own, so that a stream hides none of them.
type http2Writer interface {
	http.ResponseWriter
	http.Flusher
	http.Pusher
	CloseNotify() <-chan bool
	FlushError() error
	SetReadDeadline(time.Time) error
	SetWriteDeadline(time.Time) error
}

// A stream notes when an HTTP/2 handler waits for its client, which the connection's
// reads and writes do not show. A connection has stalled only if all its streams have.
type stream struct {
	http2Writer
	conn *Conn
	// waits counts the calls that are waiting, since a handler may read and write at once.
	waits atomic.Int32
	// These say that the handler has deadlines of its own.
	ownsReads, ownsWrites atomic.Bool
}

func (s *stream) beginWait() {
	if s.waits.Add(1) == 1 {
		s.conn.working.Add(-1)
	}
}

func (s *stream) endWait() {
	if s.conn.state.Or(moved); s.waits.Add(-1) == 0 {
		s.conn.working.Add(1)
	}
}

func (s *stream) watchesWrites() bool { return s.conn.policy.Writes && !s.ownsWrites.Load() }

func (s *stream) Write(p []byte) (int, error) {
	if s.watchesWrites() {
		s.beginWait()
		defer s.endWait()
	}
	return s.http2Writer.Write(p)
}

func (s *stream) FlushError() error {
	if s.watchesWrites() {
		s.beginWait()
		defer s.endWait()
	}
	return s.http2Writer.FlushError()
}

func (s *stream) Flush() { _ = s.FlushError() } // the next Write reports it

func (s *stream) SetReadDeadline(t time.Time) error {
	s.ownsReads.Store(true)
	return s.http2Writer.SetReadDeadline(t)
}

func (s *stream) SetWriteDeadline(t time.Time) error {
	s.ownsWrites.Store(!t.IsZero())
	return s.http2Writer.SetWriteDeadline(t)
}

// Unwrap is for [http.ResponseController].
func (s *stream) Unwrap() http.ResponseWriter { return s.http2Writer }

type streamBody struct {
	io.ReadCloser
	stream *stream
}

func (b streamBody) Read(p []byte) (int, error) {
	if !b.stream.ownsReads.Load() {
		b.stream.beginWait()
		defer b.stream.endWait()
	}
	return b.ReadCloser.Read(p)
}
