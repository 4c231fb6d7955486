package httppool

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"io"
	"net/http"
	"sync"
	"sync/atomic"

	"github.com/berth/berth/loop"
)

// The flags of a body's state word. Whoever sets the first one ends the lease.
const (
	bodyEnded uint32 = 1 << iota
	bodyClosed
)

// A body is an HTTP/1.1 response's. Close may be called while Read runs.
type body struct {
	exchange *exchange
	// source is never closed, because that would read it to its end.
	source io.Reader
	// untilHangUp says that only the connection's end marks the body's, and an
	// interruption must not pass for that.
	untilHangUp bool
	state       atomic.Uint32
	err         error
}

func (b *body) isClosed() bool { return b.state.Load()&bodyClosed != 0 }

func (b *body) Read(p []byte) (int, error) {
	if b.isClosed() {
		return 0, http.ErrBodyReadAfterClose
	}
	if b.err != nil {
		return 0, b.err
	}
	n, err := b.source.Read(p)
	if err == nil {
		return n, nil
	}
	switch x := b.exchange; {
	case b.state.Or(bodyEnded) != 0:
		err = http.ErrBodyReadAfterClose
	case err == io.EOF && (!b.untilHangUp || x.explain(nil) == nil):
		x.finish()
	default:
		err = x.explain(err)
		x.abandon()
		x.end()
	}
	b.err = err
	return n, err
}

// Close discards the connection if the body was not read to its end.
func (b *body) Close() error {
	if b.state.Or(bodyClosed) == 0 {
		b.exchange.abandon()
		b.exchange.end()
	}
	return nil
}

// An inflater has a buffer of its own, or gzip would allocate one at each Reset.
type inflater struct {
	buffered bufio.Reader
	gzip     gzip.Reader
}

var spareInflaters = sync.Pool{New: func() any { return new(inflater) }}

// A gzipBody reads nothing until it is read, so that RoundTrip does not wait.
type gzipBody struct {
	*body
	inflater *inflater
	err      error
}

func decompress(resp *http.Response, compressed *body) {
	resp.Body, resp.ContentLength, resp.Uncompressed = &gzipBody{body: compressed}, -1, true
	resp.Header.Del("Content-Encoding")
	resp.Header.Del("Content-Length")
}

func (g *gzipBody) Read(p []byte) (n int, err error) {
	if g.isClosed() {
		return 0, http.ErrBodyReadAfterClose
	}
	if g.err != nil {
		return 0, g.err
	}
	if g.inflater == nil {
		g.inflater = spareInflaters.Get().(*inflater)
		g.inflater.buffered.Reset(g.body)
		g.err = g.inflater.gzip.Reset(&g.inflater.buffered)
	}
	if g.err == nil {
		n, g.err = g.inflater.gzip.Read(p)
	}
	if g.err != nil {
		g.inflater.buffered.Reset(nil)
		spareInflaters.Put(g.inflater)
		g.inflater = nil
	}
	return n, g.err
}

// upgraded is the body of a 101 response: the connection, now the caller's.
type upgraded struct {
	lease *loop.Conn
	// early came in with the header.
	early []byte
}

func newUpgraded(in *receiver) *upgraded {
	defer in.recycle()
	early, _ := in.buffered.Peek(in.buffered.Buffered())
	return &upgraded{lease: in.lease, early: bytes.Clone(early)}
}

func (u *upgraded) Read(p []byte) (int, error) {
	if len(u.early) == 0 {
		return u.lease.Read(p)
	}
	n := copy(p, u.early)
	u.early = u.early[n:]
	return n, nil
}

func (u *upgraded) Write(p []byte) (int, error) { return u.lease.Write(p) }
func (u *upgraded) CloseWrite() error           { return u.lease.CloseWrite() }
func (u *upgraded) Close() error                { return u.lease.Close() }
