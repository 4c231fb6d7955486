package clients

import (
	"io"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-retryablehttp"

	"github.com/berth/berth/loop"
	"github.com/berth/berth/loop/httppool"
)

func retryingClient(l *loop.Loop) *retryablehttp.Client {
	c := retryablehttp.NewClient()
	c.Logger, c.RetryWaitMin, c.RetryWaitMax = nil, time.Millisecond, time.Millisecond
	c.HTTPClient.Transport = httppool.NewTransport(l, httppool.WithSettings(c.HTTPClient.Transport.(*http.Transport)))
	return c
}

func TestRetryableHTTPRetriesOnOneConnection(t *testing.T) {
	var requests atomic.Int32
	l := startLoop(t, 1)
	resp, err := retryingClient(l).Post(serve(t, func(w http.ResponseWriter, req *http.Request) {
		body, _ := io.ReadAll(req.Body)
		if requests.Add(1) < 3 {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		w.Write(body)
	}), "text/plain", []byte("again"))
	check(t, err)
	body, err := io.ReadAll(resp.Body)
	check(t, err)
	if dials := stats(t, l).Dials; string(body) != "again" || requests.Load() != 3 || dials != 1 {
		t.Errorf("got %q after %d requests and %d dials", body, requests.Load(), dials)
	}
}

func TestRetryableHTTPTriesABadCertificateOnce(t *testing.T) {
	s, l := newServer(t, http.NotFound), startLoop(t, 1)
	s.StartTLS()
	_, err := retryingClient(l).Get(s.URL)
	if dials := stats(t, l).Dials; err == nil || dials != 1 {
		t.Errorf("got %v after %d dials", err, dials)
	}
}
