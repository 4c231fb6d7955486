package httppool

import (
	"bytes"
	"io"
	"net/http"
	"runtime"
	"sync/atomic"

	"github.com/berth/berth/loop"
)

// maxDrain bounds what Close reads of a body that has arrived, to save the connection.
const maxDrain = 256 << 10

// The flags of a body's state word. Whoever sets the first of bodyEnded and
// bodyClosed ends the exchange.
const (
	bodyEnded uint32 = 1 << iota
	bodyClosed
	bodyReading
)

// A body is an HTTP/1.1 response's. Close may be called while Read runs. Only
// the caller refers to it, so it is collected if the caller drops it.
type body struct {
	// exchange is nil if the whole body arrived with its header, which ended the lease.
	exchange *exchange
	in       *receiver
	// source is never closed, because that would read it to its end.
	source io.Reader
	// endsAtHangUp bodies must not take an interruption for their end.
	endsAtHangUp bool
	state        atomic.Uint32
	err          error
	reclaim      runtime.Cleanup
}

func (b *body) isClosed() bool { return b.state.Load()&bodyClosed != 0 }

func (b *body) Read(p []byte) (int, error) {
	defer b.state.And(^bodyReading)
	if b.state.Or(bodyReading)&bodyClosed != 0 {
		return 0, http.ErrBodyReadAfterClose
	}
	if b.err != nil {
		return 0, b.err
	}
	n, err := b.source.Read(p)
	if err == nil {
		return n, nil
	}
	if b.state.Or(bodyEnded)&bodyClosed != 0 {
		b.err = http.ErrBodyReadAfterClose
	} else {
		b.err = b.end(err)
	}
	return n, b.err
}

// Close keeps the connection only if the rest of the body has already arrived.
func (b *body) Close() error {
	switch was := b.state.Or(bodyClosed); {
	case was&(bodyEnded|bodyClosed) != 0:
	case was&bodyReading == 0:
		_ = b.end(b.drain()) // the caller no longer cares how the body ends
	case b.exchange != nil:
		b.reclaim.Stop()
		b.exchange.abandon()
		b.exchange.end()
	}
	return nil
}

// drain returns io.EOF if it reaches the body's end without waiting.
func (b *body) drain() error {
	if b.exchange == nil || !b.exchange.keepAlive || b.exchange.upload.isRunning() {
		return errNotArrived
	}
	b.in.impatient, b.in.allowance = true, maxDrain
	if _, err := io.Copy(io.Discard, b.source); err != nil {
		return err
	}
	return io.EOF
}

// end follows the last read of source, which returned err. It returns the caller's error.
func (b *body) end(err error) error {
	defer b.in.recycle()
	x := b.exchange
	if x == nil {
		return err
	}
	b.reclaim.Stop()
	if err == io.EOF && (!b.endsAtHangUp || x.explain(nil) == nil) {
		x.finish(b.in.unread() == 0)
		return err
	}
	err = x.explain(err)
	x.abandon()
	x.end()
	return err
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
	u := &upgraded{lease: in.lease, early: bytes.Clone(early)}
	runtime.AddCleanup(u, func(lease *loop.Conn) {
		go func() {
			lease.ReportLeak()
			lease.Close()
		}()
	}, in.lease)
	return u
}

func (u *upgraded) Read(p []byte) (int, error) {
	if len(u.early) == 0 {
		defer runtime.KeepAlive(u)
		return u.lease.Read(p)
	}
	n := copy(p, u.early)
	u.early = u.early[n:]
	return n, nil
}

func (u *upgraded) Write(p []byte) (int, error) {
	defer runtime.KeepAlive(u)
	return u.lease.Write(p)
}

func (u *upgraded) CloseWrite() error {
	defer runtime.KeepAlive(u)
	return u.lease.CloseWrite()
}

func (u *upgraded) Close() error {
	defer runtime.KeepAlive(u)
	return u.lease.Close()
}
