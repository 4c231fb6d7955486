package httppool

import (
	"cmp"
	"errors"
	"io"
	"net/http"
	"sync/atomic"

	"github.com/berth/berth/loop/httppool/internal/http1"
)

// sendRegistered offers req to handler, which came from RegisterProtocol. If that skips
// it, the result is http.ErrSkipAltProtocol and the request that is still to be sent.
func sendRegistered(handler http.RoundTripper, req *http.Request) (*http.Response, *http.Request, error) {
	offered, body := *req, &trackedBody{ReadCloser: req.Body}
	if http1.HasBody(req) {
		offered.Body = body
	}
	resp, err := handler.RoundTrip(&offered)
	if err != http.ErrSkipAltProtocol || !body.touched.Load() {
		return resp, req, err
	}
	body.Close()
	fresh, rewindErr := rewound(req, errors.New("httppool: a registered protocol used the request's body and then skipped it, and there is no GetBody"))
	return nil, fresh, cmp.Or(rewindErr, err)
}

// A trackedBody notes whether it has been read or closed.
type trackedBody struct {
	io.ReadCloser
	touched, closed atomic.Bool
}

func (b *trackedBody) Read(p []byte) (int, error) {
	b.touched.Store(true)
	return b.ReadCloser.Read(p)
}

func (b *trackedBody) Close() error {
	if b.touched.Store(true); b.closed.Swap(true) {
		return nil
	}
	return b.ReadCloser.Close()
}
