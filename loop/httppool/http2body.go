package httppool

import (
	"io"
	"net/http"
	"runtime"
	"sync/atomic"

	"github.com/berth/berth/loop"
	"github.com/berth/berth/loop/httppool/internal/http1"
)

// A stream is an HTTP/2 response that may still be arriving, and holds its lease.
type stream struct {
	call
	lease *loop.Conn
	// source is net/http's response. It gets the trailers.
	source *http.Response
	upload *streamUpload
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
func (c *call) attachStream(source *http.Response, lease *loop.Conn, h *http2Conn, upload *streamUpload) *http.Response {
	empty := source.ContentLength == 0 || source.StatusCode == http.StatusNotModified || c.req.Method == http.MethodHead
	empty = empty && len(source.Trailer) == 0
	if empty && upload.isOver() {
		// Callers often neither read nor close an empty body.
		c.endStream(lease)
		c.end()
		return source
	}
	s := &stream{call: *c, lease: lease, source: source, upload: upload, ended: make(chan struct{})}
	if empty {
		go s.holdLease(h, upload.done)
		return source
	}
	resp := new(*source)
	b := &streamBody{stream: s, resp: resp}
	b.reclaim = runtime.AddCleanup(b, func(s *stream) { go s.reclaim() }, s)
	resp.Body = b
	go s.holdLease(h, nil)
	return resp
}

// holdLease ends the lease when the request is cancelled, the body has arrived or done is
// closed. net/http does not say when one stream ends, but when none is left this one has.
func (s *stream) holdLease(h *http2Conn, done <-chan struct{}) {
	defer s.end()
	defer s.endStream(s.lease)
	for h.InFlight() > 0 {
		select {
		case <-h.drained:
		case <-s.ctx.Done():
			s.lease.Cut()
			return
		case <-done:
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
	// A second Close would make net/http credit the unread bytes to the server twice.
	if s.ending.Swap(true) {
		return nil
	}
	defer close(s.ended)
	defer s.endStream(s.lease)
	if http1.HasBody(s.req) {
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
		b.finish()
	}
	return n, b.err
}

// finish follows the last Read. A server may answer first and go on reading the request,
// and closing the stream would cut that upload short.
func (b *streamBody) finish() {
	s := b.stream
	if b.err == io.EOF {
		b.resp.Trailer = s.source.Trailer
	}
	if b.err != io.EOF || s.upload.isOver() {
		b.Close()
		return
	}
	b.reclaim.Stop()
	go func() {
		<-s.upload.done
		_ = s.close() // the caller has had the whole response
	}()
}

func (b *streamBody) Close() error {
	b.reclaim.Stop()
	defer runtime.KeepAlive(b)
	return b.stream.close()
}
