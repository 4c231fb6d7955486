package httppool

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptrace"
	"os"
	"sync/atomic"
	"time"

	"github.com/berth/berth/loop/httppool/internal/http1"
)

// uploadGrace is how long a finished response waits for its upload to end, so
// that the connection can be reused, and how long an error waits for the body's Close.
const uploadGrace = 50 * time.Millisecond

var errBodyDeclined = errors.New("httppool: the server did not want the request's body")

// An upload writes a request with a body on its own goroutine, since the response
// may come first. It stands in for that body. A nil upload is a finished one.
type upload struct {
	source io.ReadCloser
	trace  *httptrace.ClientTrace
	// closed is set when the source's Close is called, and released is closed when that returns.
	closed   atomic.Bool
	released chan struct{}
	// patience is how long the body waits for the server's verdict.
	patience time.Duration
	// verdict says whether to send the body. It is nil without Expect: 100-continue.
	verdict chan bool
	// waited belongs to whoever reads the body, and invited to whoever reads the response.
	waited, invited bool
	// readErr holds the body's own error, which Request.Write would disguise.
	readErr chan error
	// sent is set once done is closed.
	sent sent
	done chan struct{}
}

func newUpload(req *http.Request, trace *httptrace.ClientTrace, patience time.Duration) *upload {
	u := &upload{
		source: req.Body, trace: trace, patience: patience,
		readErr: make(chan error, 1), done: make(chan struct{}), released: make(chan struct{}),
	}
	if http1.Lists(req.Header, "Expect", "100-continue") {
		u.verdict = make(chan bool, 1)
	}
	return u
}

func (u *upload) run(out *sender, forwarded bool, clock *headerClock) {
	req, lease := &out.req, out.lease
	req.Body = u
	if u.verdict != nil && req.ContentLength <= 0 && len(req.TransferEncoding) == 0 && req.Method != http.MethodConnect {
		// Otherwise Request.Write may try the body before it sends the header.
		req.TransferEncoding = []string{"chunked"}
	}
	atHand := req.GetBody != nil && req.ContentLength > 0 && u.verdict == nil
	u.sent = out.send(forwarded, atHand)
	select {
	case u.sent.err = <-u.readErr:
	default:
	}
	// Request.Write leaves the body open after some errors.
	u.Close()
	close(u.done)
	clock.start()
	if u.fault() != nil {
		lease.Close()
	}
}

func (u *upload) Read(p []byte) (n int, err error) {
	wanted := u.verdict == nil || u.waited || u.awaitVerdict()
	// After Close, the caller may have put the body's buffer to another use.
	if wanted && !u.closed.Load() {
		n, err = u.source.Read(p)
	} else {
		err = errBodyDeclined
	}
	if err != nil && err != io.EOF {
		offer(u.readErr, err)
	}
	return n, err
}

// isFile reports whether the body is a file that need not wait for the server.
func (u *upload) isFile() bool {
	_, isFile := u.source.(*os.File)
	return isFile && u.verdict == nil
}

func (u *upload) awaitVerdict() bool {
	u.waited = true
	if u.trace.Wait100Continue != nil {
		u.trace.Wait100Continue()
	}
	select {
	case wanted := <-u.verdict:
		return wanted
	case <-time.After(u.patience):
		return true
	}
}

// Close closes the caller's body, once.
func (u *upload) Close() error {
	if u.closed.Swap(true) {
		return nil
	}
	defer close(u.released)
	return u.source.Close()
}

// awaitRelease follows stop. Callers expect the body of a failed request to be
// closed, but one whose Close blocks must not hold the error up.
func (u *upload) awaitRelease() {
	if u == nil {
		return
	}
	select {
	case <-u.released:
	case <-time.After(uploadGrace):
	}
}

// decide answers Expect: 100-continue. Only the first answer counts.
func (u *upload) decide(wanted bool) {
	if u != nil {
		offer(u.verdict, wanted)
	}
}

func (u *upload) continued() {
	if u == nil || u.verdict == nil || u.invited {
		return
	}
	u.invited = true
	if u.trace.Got100Continue != nil {
		u.trace.Got100Continue()
	}
	u.decide(true)
}

// stop frees an upload that waits for the server or for its body.
func (u *upload) stop() {
	if u != nil && !u.closed.Load() {
		u.decide(false)
		// A body's Close may wait for its Read, whatever net/http asks of it.
		go u.Close()
	}
}

// completes reports whether the whole request has gone out, or does so shortly.
func (u *upload) completes() bool {
	if u == nil {
		return true
	}
	if u.isRunning() {
		select {
		case <-u.done:
		case <-time.After(uploadGrace):
			return false
		}
	}
	return u.sent.err == nil
}

func (u *upload) isRunning() bool { return u != nil && !isClosed(u.done) }

// fault returns the error of an upload that failed through the request itself.
func (u *upload) fault() error {
	if u == nil || u.isRunning() || u.sent.broken || u.sent.err == errBodyDeclined {
		return nil
	}
	return u.sent.err
}

func isClosed(ch <-chan struct{}) bool {
	select {
	case <-ch:
		return true
	default:
		return false
	}
}

func offer[T any](ch chan<- T, v T) {
	select {
	case ch <- v:
	default:
	}
}
