package httppool

import (
	"io"
	"net/http"
	"runtime"
	"sync/atomic"

	"github.com/berth/berth/loop"
)

// A stream is an HTTP/2 response that may still be arriving, and holds its lease.
type stream struct {
	call
	lease *loop.Conn
	// source is net/http's response. It gets the trailers.
	source *http.Response
	ending atomic.Bool
	ended  chan struct{}
}

// A streamBody is what the caller reads. Only the caller refers to it, so it is
// collected if the caller drops it.
type streamBody struct {
	stream  *stream
	resp    *http.Response
	err     error
	reclaim runtime.Cleanup
}

// attachStream returns the caller's response. It is a copy, because net/http
// keeps its own for as long as the stream is open.
func (c *call) attachStream(source *http.Response, lease *loop.Conn, h *http2Conn) *http.Response {
	empty := source.ContentLength == 0 || source.StatusCode == http.StatusNotModified || c.req.Method == http.MethodHead
	if empty && len(source.Trailer) == 0 {
		// Callers often neither read nor close an empty body.
		c.endStream(lease)
		c.end()
		return source
	}
	s := &stream{call: *c, lease: lease, source: source, ended: make(chan struct{})}
	resp := new(*source)
	b := &streamBody{stream: s, resp: resp}
	b.reclaim = runtime.AddCleanup(b, func(s *stream) { go s.reclaim() }, s)
	resp.Body = b
	go s.holdLease(h)
	return resp
}

// holdLease ends the lease when the request is cancelled or the body has arrived.
// net/http does not say when one stream ends, but when none is left this one has.
func (s *stream) holdLease(h *http2Conn) {
	defer s.end()
	defer s.endStream(s.lease)
	for h.InFlight() > 0 {
		select {
		case <-h.drained:
		case <-s.ctx.Done():
			return
		case <-s.ended:
			return
		}
	}
	// Other bodies of this connection may be waiting for the same news.
	offer(h.drained, struct{}{})
}

// close frees the stream first, so that the next lease finds room.
func (s *stream) close() error {
	// net/http would return the unread bytes to the server's window twice.
	if s.ending.Swap(true) {
		return nil
	}
	defer close(s.ended)
	defer s.endStream(s.lease)
	if hasBody(s.req) {
		// net/http's Close waits for the upload, which may be stuck in the caller's Read.
		go s.source.Body.Close()
		return nil
	}
	return s.source.Body.Close()
}

// reclaim ends a stream whose body was dropped without being closed.
func (s *stream) reclaim() {
	s.lease.ReportLeak()
	_ = s.close() // nobody is left to tell
}

func (b *streamBody) Read(p []byte) (n int, err error) {
	if b.err != nil {
		return 0, b.err
	}
	if n, b.err = b.stream.source.Body.Read(p); b.err != nil {
		if b.err == io.EOF {
			b.resp.Trailer = b.stream.source.Trailer
		}
		b.Close()
	}
	return n, b.err
}

func (b *streamBody) Close() error {
	b.reclaim.Stop()
	defer runtime.KeepAlive(b)
	return b.stream.close()
}
