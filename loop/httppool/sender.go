package httppool

import (
	"bufio"
	"errors"
	"io"
	"io/fs"
	"maps"
	"net/http"
	"sync"

	"github.com/berth/berth/loop"
	"github.com/berth/berth/loop/httppool/internal/http1"
)

const copyBufferSize = 32 << 10

var (
	spareSenders = sync.Pool{New: func() any {
		s := &sender{header: http.Header{}}
		s.buffered = bufio.NewWriter(s)
		return s
	}}
	spareCopyBuffers = sync.Pool{New: func() any { return new([copyBufferSize]byte) }}
)

// A sender buffers one request to a lease.
type sender struct {
	buffered *bufio.Writer
	lease    *loop.Conn
	// direct is the session's, for a request with a body.
	direct io.ReaderFrom
	// req and header are a copy to add to, as the caller's must not change.
	req    http.Request
	header http.Header
	sent
}

// sent is how writing a request ended.
type sent struct {
	err error
	// broken says that err is the connection's fault, and not the request's.
	broken bool
	// began says that some bytes went out.
	began bool
}

func newSender(lease *loop.Conn, req *http.Request) *sender {
	s := spareSenders.Get().(*sender)
	s.lease, s.req = lease, *req
	maps.Copy(s.header, req.Header)
	s.req.Header = s.header
	return s
}

func (s *sender) Write(p []byte) (int, error) {
	n, err := s.lease.Write(p)
	s.noteWrite(n > 0, err)
	return n, err
}

func (s *sender) noteWrite(began bool, err error) {
	s.began = s.began || began
	if err != nil {
		s.err, s.broken = err, true
	}
}

// ReadFrom lets bufio hand over a body, whose parts then go out as they come.
func (s *sender) ReadFrom(body io.Reader) (int64, error) {
	if sized, ok := body.(*io.LimitedReader); ok && s.direct != nil {
		if u, ok := sized.R.(*upload); ok && u.isFile() {
			return s.sendFile(u, sized.N)
		}
	}
	buffer := spareCopyBuffers.Get().(*[copyBufferSize]byte)
	defer spareCopyBuffers.Put(buffer)
	return io.CopyBuffer(struct{ io.Writer }{s}, body, buffer[:])
}

// sendFile shows the connection the file itself, so that it can use sendfile.
func (s *sender) sendFile(u *upload, size int64) (int64, error) {
	n, err := s.direct.ReadFrom(io.LimitReader(u.source, size))
	if unreadable, ok := errors.AsType[*fs.PathError](err); ok && !u.closed.Load() {
		offer(u.readErr, error(unreadable))
	} else {
		s.noteWrite(n > 0, err)
	}
	return n, err
}

// send writes the request and recycles s. With together, the header waits for
// the start of the body, so that a small request is one packet.
func (s *sender) send(forwarded, together bool) sent {
	var w io.Writer = s.buffered
	if together {
		// Request.Write flushes only a writer that it recognises.
		w = struct{ *bufio.Writer }{s.buffered}
	}
	var err error
	if forwarded {
		err = s.req.WriteProxy(w)
	} else {
		err = s.req.Write(w)
	}
	if err == nil {
		err = s.buffered.Flush()
	}
	result := s.sent
	if !result.broken {
		result.err = err
	}
	clear(s.header)
	*s = sender{buffered: s.buffered, header: s.header}
	s.buffered.Reset(s)
	spareSenders.Put(s)
	return result
}

// An encodedRequest is a whole plain request, ready for one write.
type encodedRequest struct {
	// room is nil if the request is not plain.
	room  *[copyBufferSize]byte
	bytes []byte
}

func (c *call) encodePlain(gzipped bool) encodedRequest {
	// Only net/http's writer calls a trace's hooks, or adds the fields that these need.
	if c.trace != noTrace || c.to.forwarded || c.to.settings.DisableKeepAlives {
		return encodedRequest{}
	}
	room := spareCopyBuffers.Get().(*[copyBufferSize]byte)
	bytes, plain := http1.AppendPlainRequest(room[:0], c.req, gzipped)
	if !plain {
		spareCopyBuffers.Put(room)
		return encodedRequest{}
	}
	return encodedRequest{room, bytes}
}

func (r encodedRequest) send(lease *loop.Conn) sent {
	defer spareCopyBuffers.Put(r.room)
	n, err := lease.Write(r.bytes)
	return sent{err: err, broken: err != nil, began: n > 0}
}
