package httppool_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptrace"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/berth/berth/loop"
	"github.com/berth/berth/loop/httppool"
)

func cancellable(req *http.Request) (*http.Request, context.CancelFunc) {
	ctx, cancel := context.WithCancel(req.Context())
	return req.WithContext(ctx), cancel
}

// stall starts a server that sends first, if any, and waits for the client to leave.
func stall(r *rig, first string, arrived func()) (url string, left chan struct{}) {
	left = make(chan struct{})
	return r.serve(func(w http.ResponseWriter, req *http.Request) {
		if first != "" {
			flush(w, first)
		}
		arrived()
		io.Copy(io.Discard, req.Body)
		<-req.Context().Done()
		offerClose(left)
		// A clean end could overtake the client's own closing.
		panic(http.ErrAbortHandler)
	}), left
}

func (r *rig) noteCancelled(err error) { r.note("cancelled %v", errors.Is(err, context.Canceled)) }

func TestCancellationAgrees(t *testing.T) {
	t.Parallel()
	compare(t, cancellationScenarios, plain, secure, h2)
}

var cancellationScenarios = []scenario{
	{"before the start, with a cause", "error; true; connections 0", func(r *rig) {
		ctx, cancel := context.WithCancelCause(r.Context())
		cancel(errOwn)
		body := newSource(endless)
		_, err := r.do(r.request("POST", r.serve(hello), body).WithContext(ctx))
		r.note("%v", errors.Is(err, errOwn))
		r.await("the body is closed", body.closed)
		r.noteConnections()
	}},
	{"in the TLS handshake", "error; cancelled true", func(r *rig) {
		ctx, cancel := context.WithCancel(r.Context())
		addr := r.listen(nil, func(w *wire) {
			w.in.Peek(1)
			cancel()
			w.awaitHangUp()
		})
		_, err := r.do(r.request("GET", "https://"+addr, nil).WithContext(ctx))
		r.noteCancelled(err)
	}},
	{"before the response", "error; cancelled true", func(r *rig) { cancelOnArrival(r, nil) }},
	{"in an upload that flows", "error; cancelled true", func(r *rig) { cancelOnArrival(r, endless) }},
	{"in the response's body", "part; 200; error; cancelled true", func(r *rig) {
		url, left := stall(r, "part", func() {})
		req, cancel := cancellable(r.request("GET", url, nil))
		resp := r.start(req)
		r.read(resp.Body, 4)
		go cancel()
		r.noteCancelled(r.drain(resp))
		r.await("the server sees it", left)
	}},
	{"with a body that nobody reads or closes", "", func(r *rig) {
		url, left := stall(r, "part", func() {})
		req, cancel := cancellable(r.request("GET", url, nil))
		r.start(req)
		cancel()
		r.await("the server sees it", left)
	}},
	{"after the end it is harmless", "200 hello; 200 hello; connections 1", func(r *rig) {
		url := r.serve(hello)
		req, cancel := cancellable(r.request("GET", url, nil))
		r.do(req)
		cancel()
		r.get(url)
		r.noteConnections()
	}},
	{"Close interrupts Read", "part; 200; error", func(r *rig) {
		url, left := stall(r, "part", func() {})
		resp := r.start(r.request("GET", url, nil))
		r.read(resp.Body, 4)
		time.AfterFunc(time.Millisecond, func() { resp.Body.Close() })
		r.drain(resp)
		r.await("the server sees it", left)
	}},
	{"Request.Cancel", "error", func(r *rig) {
		cancel := make(chan struct{})
		url, left := stall(r, "", func() { close(cancel) })
		req := r.request("GET", url, nil)
		//lint:ignore SA1019 it is what is tested
		req.Cancel = cancel
		r.do(req)
		r.await("the server sees it", left)
	}},
	{"Client.Timeout", "error; true", func(r *rig) {
		url, _ := stall(r, "", func() {})
		r.client.Timeout = 30 * time.Millisecond
		_, err := r.get(url)
		r.note("%v", os.IsTimeout(err))
	}},
	{"Client.Timeout that is met", "200 hello; 200 hello; connections 1", func(r *rig) {
		url := r.serve(hello)
		r.client.Timeout = patience
		r.get(url)
		r.get(url)
		r.noteConnections()
	}},
}

func cancelOnArrival(r *rig, body io.Reader) {
	ctx, cancel := context.WithCancel(r.Context())
	url, left := stall(r, "", cancel)
	_, err := r.do(r.request("POST", url, body).WithContext(ctx))
	r.noteCancelled(err)
	r.await("the server sees it", left)
}

func TestCancellationClosesABlockedRequestBody(t *testing.T) {
	t.Parallel()
	r := newRig(t, plain, 1)
	from, to := io.Pipe()
	cancelOnArrival(r, from)
	r.until("the body is closed", func() bool {
		_, err := io.WriteString(to, "late")
		return err == io.ErrClosedPipe
	})
	r.expect("error; cancelled true")
}

func TestWaitForASlotEndsAtTheDeadline(t *testing.T) {
	t.Parallel()
	r := newRig(t, plain, 1)
	url, _ := stall(r, "part", func() {})
	holder := r.start(r.request("GET", url, nil))
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	body := newSource(strings.NewReader("unsent"))
	_, err := r.client.Do(r.request("POST", r.serve(hello), body).WithContext(ctx))
	_, explained := errors.AsType[*loop.CheckoutError](err)
	r.note("%v %v %v", explained, os.IsTimeout(err), errors.Is(err, context.DeadlineExceeded))
	r.await("the body is closed", body.closed)
	holder.Body.Close()
	r.expect("true true true")
}

func TestCancellationDoesNotPassForTheEndOfABody(t *testing.T) {
	t.Parallel()
	r := newRig(t, secure, 1)
	url := r.script(func(w *wire) {
		w.answer("HTTP/1.1 200 OK\r\n\r\n")
		w.awaitHangUp()
	})
	// The server's hang-up races the closing of the socket.
	for range 30 {
		req, cancel := cancellable(plainGet(r, url))
		resp := r.start(req)
		cancel()
		if _, err := io.ReadAll(resp.Body); !errors.Is(err, context.Canceled) {
			t.Fatal("got", err)
		}
	}
}

func TestStoppingTheLoopDoesNotPassForTheEndOfABody(t *testing.T) {
	t.Parallel()
	r := newRig(t, secure, 1)
	url := r.script(func(w *wire) {
		w.answer("HTTP/1.1 200 OK\r\n\r\n")
		w.awaitHangUp()
	})
	_, trust := testTLS()
	// The server's hang-up races the closing of the socket.
	for range 60 {
		l, err := loop.New(loop.DefaultConfig())
		r.must(err)
		ctx, stop := context.WithCancel(t.Context())
		go l.Run(ctx)
		r.client.Transport = httppool.NewTransport(l, httppool.WithTLS(trust))
		resp := r.start(plainGet(r, url))
		time.AfterFunc(time.Millisecond, stop)
		_, err = io.ReadAll(resp.Body)
		<-l.Done()
		if err == nil {
			t.Fatal("a body that was cut off ended with no error")
		}
	}
}

// A caller may put a closed body's buffer to another use.
func TestARequestBodyIsNotReadOnceClosed(t *testing.T) {
	t.Parallel()
	r := newRig(t, plain, 1)
	body := newSource(readerFunc(func([]byte) (int, error) {
		r.note("the body was read")
		return 0, io.EOF
	}))
	req, cancel := cancellable(r.request("POST", r.serve(hello), body))
	req.ContentLength, req.GetBody = 4, func() (io.ReadCloser, error) { return nil, errOwn }
	wrote := make(chan struct{})
	r.do(req.WithContext(httptrace.WithClientTrace(req.Context(), &httptrace.ClientTrace{
		WroteHeaders: func() {
			cancel()
			<-body.closed
		},
		WroteRequest: func(httptrace.WroteRequestInfo) { close(wrote) },
	})))
	r.await("the upload ends", wrote)
	r.expect("error")
}
