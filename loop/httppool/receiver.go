package httppool

import (
	"bufio"
	"errors"
	"io"
	"net/http"
	"sync"

	"github.com/berth/berth/loop"
	"github.com/berth/berth/loop/httppool/internal/http1"
)

// maxReadAhead bounds the body that is taken off a connection before the caller
// reads it, so that the lease can end early.
const maxReadAhead = 64 << 10

var (
	errStrayBytes    = errors.New("httppool: the server sent bytes that no request asked for")
	errOverAllowance = errors.New("httppool: read past the limit")
	errNotArrived    = errors.New("httppool: the rest of the body has not arrived")
)

var (
	spareReceivers = sync.Pool{New: func() any {
		r := &receiver{}
		r.buffered = bufio.NewReader(r)
		return r
	}}
	spareReadAheads = sync.Pool{New: func() any { return new([maxReadAhead]byte) }}
)

// A receiver buffers one response from a lease.
type receiver struct {
	buffered *bufio.Reader
	lease    *loop.Conn
	session  *session
	// allowance is how many more bytes may be read.
	allowance int64
	// ahead, a part of room, was read early and comes next. Then comes aheadErr, if it is set.
	ahead    []byte
	room     *[maxReadAhead]byte
	aheadErr error
	// impatient makes a read fail where it would wait.
	impatient bool
	// probe is room for checkSilent that needs no allocation.
	probe [1]byte
}

func newReceiver(lease *loop.Conn, s *session, allowance int64) *receiver {
	r := spareReceivers.Get().(*receiver)
	r.lease, r.session, r.allowance = lease, s, allowance
	return r
}

func (r *receiver) Read(p []byte) (n int, err error) {
	if r.allowance <= 0 {
		return 0, errOverAllowance
	}
	p = p[:min(int64(len(p)), r.allowance)]
	switch {
	case len(r.ahead) > 0:
		n = copy(p, r.ahead)
		r.setAhead(r.ahead[n:])
	case r.aheadErr != nil:
		err = r.aheadErr
	case r.impatient:
		if n, err = r.session.readArrived(r.lease, p); n == 0 && err == nil {
			err = errNotArrived
		}
	default:
		n, err = r.lease.Read(p)
	}
	r.allowance -= int64(n)
	return n, err
}

func (r *receiver) setAhead(ahead []byte) {
	if r.ahead = ahead; len(ahead) == 0 && r.room != nil {
		spareReadAheads.Put(r.room)
		r.ahead, r.room = nil, nil
	}
}

// unread counts the bytes that have left the connection and not the receiver.
func (r *receiver) unread() int { return r.buffered.Buffered() + len(r.ahead) }

func (r *receiver) recycle() {
	r.setAhead(nil)
	*r = receiver{buffered: r.buffered}
	r.buffered.Reset(r)
	spareReceivers.Put(r)
}

// holdsBody reports whether the receiver has all of the body of resp, whose
// header it has just read, and how many bytes that is. It takes what has arrived
// from the connection, but does not wait.
func (r *receiver) holdsBody(resp *http.Response) (size int, whole bool) {
	if resp.ContentLength > maxReadAhead {
		return 0, false
	}
	arrived, _ := r.buffered.Peek(r.buffered.Buffered())
	if size, whole = http1.BodySize(resp, arrived); whole {
		return size, true
	}
	r.room = spareReadAheads.Get().(*[maxReadAhead]byte)
	have := copy(r.room[:], arrived)
	_, _ = r.buffered.Discard(have) // cannot fail for buffered bytes
	for n := 1; n > 0 && r.aheadErr == nil && have < maxReadAhead && int64(have) != resp.ContentLength; have += n {
		n, r.aheadErr = r.session.readArrived(r.lease, r.room[have:])
	}
	r.setAhead(r.room[:have])
	if endsAtHangUp(resp) {
		return have, r.aheadErr == io.EOF
	}
	return http1.BodySize(resp, r.ahead)
}

// endsAtHangUp reports whether only the connection's end marks the end of resp's body.
func endsAtHangUp(resp *http.Response) bool {
	return resp.ContentLength < 0 && len(resp.TransferEncoding) == 0
}

// checkSilent fails if anything arrived while the connection was idle, which
// would be taken for the next response. TLS session tickets do not count.
func checkSilent(lease *loop.Conn, s *session) error {
	r := newReceiver(lease, s, 0)
	defer r.recycle()
	n, err := s.readArrived(lease, r.probe[:])
	if n > 0 {
		return errStrayBytes
	}
	return err
}
