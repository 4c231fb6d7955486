package httppool

import (
	"io"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/berth/berth/loop/httppool/internal/http1"
)

// A streamUpload is the body of an HTTP/2 request. It shows when net/http has finished
// sending it, which may be after the response. A nil streamUpload is a finished one.
type streamUpload struct {
	io.ReadCloser
	exhausted, closed atomic.Bool
	// done is closed once the body has been sent, or never will be.
	done chan struct{}
}

// watchUpload returns the request to send, and its body.
func watchUpload(req *http.Request) (*http.Request, *streamUpload) {
	if !http1.HasBody(req) {
		return req, nil
	}
	u, watched := &streamUpload{ReadCloser: req.Body, done: make(chan struct{})}, *req
	watched.Body = u
	return &watched, u
}

func (u *streamUpload) Read(p []byte) (int, error) {
	n, err := u.ReadCloser.Read(p)
	if err != nil {
		u.exhausted.Store(true)
	}
	return n, err
}

func (u *streamUpload) Close() error {
	if !u.closed.Swap(true) {
		close(u.done)
	}
	return u.ReadCloser.Close()
}

// isOver is for when the response has ended. net/http closes a body that it has sent a
// moment after that, and waiting for this frees the lease before the caller's next request.
func (u *streamUpload) isOver() bool {
	if u == nil || u.closed.Load() {
		return true
	}
	if u.exhausted.Load() {
		select {
		case <-u.done:
		case <-time.After(uploadGrace):
		}
	}
	return u.closed.Load()
}
