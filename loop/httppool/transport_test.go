package httppool_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/berth/berth/loop"
	"github.com/berth/berth/loop/httppool"
)

func (r *rig) useTLS(cfg *tls.Config) {
	if r.loop != nil {
		r.client.Transport = httppool.NewTransport(r.loop, httppool.WithTLS(cfg), httppool.WithProxy(nil))
	} else {
		r.client.Transport.(*http.Transport).TLSClientConfig = cfg
	}
}

func TestTLSAgrees(t *testing.T) {
	t.Parallel()
	compare(t, []scenario{
		{"a bad certificate is tried once", "error; true; connections 1", func(r *rig) {
			r.useTLS(&tls.Config{})
			_, err := r.get(r.serve(hello))
			_, typed := errors.AsType[*tls.CertificateVerificationError](err)
			r.note("%v", typed)
			r.noteConnections()
		}},
		{"the caller's own check is tried once", "error; true; connections 1", func(r *rig) {
			r.useTLS(&tls.Config{InsecureSkipVerify: true, VerifyConnection: func(tls.ConnectionState) error { return errOwn }})
			_, err := r.get(r.serve(hello))
			r.note("%v", errors.Is(err, errOwn))
			r.noteConnections()
		}},
		{"a server without TLS", "error; true", func(r *rig) {
			_, err := r.get("https://" + r.listen(nil, func(w *wire) {
				w.say("HTTP/1.1 400 Bad Request\r\n\r\n")
				w.awaitHangUp()
			}))
			r.note("%v", errors.Is(err, http.ErrSchemeMismatch))
		}},
	}, secure, h2)
}

func TestTraceHooksAgree(t *testing.T) {
	t.Parallel()
	run := func(r *rig) {
		url := r.serve(hello)
		for range 2 {
			r.do(traced(plainGet(r, url), &httptrace.ClientTrace{
				GetConn:              func(addr string) { r.note("get %v", strings.HasSuffix(url, "//"+addr)) },
				ConnectStart:         func(network, _ string) { r.note("%s", network) },
				ConnectDone:          func(_, addr string, err error) { r.note("done %v %v", strings.HasSuffix(url, "//"+addr), err) },
				TLSHandshakeStart:    func() { r.note("tls") },
				TLSHandshakeDone:     func(s tls.ConnectionState, err error) { r.note("done %v %v", s.HandshakeComplete, err) },
				GotConn:              func(i httptrace.GotConnInfo) { r.note("got %v %v", i.Reused, i.WasIdle) },
				WroteHeaders:         func() { r.note("wrote") },
				GotFirstResponseByte: func() { r.note("byte") },
				PutIdleConn:          func(err error) { r.note("idle %v", err) },
			}))
		}
	}
	const (
		dial     = "get true; tcp; done true <nil>; "
		exchange = "wrote; byte; idle <nil>; 200 hello"
		both     = "got false false; " + exchange + "; get true; got true true; " + exchange
	)
	compare(t, []scenario{{"hooks", dial + both, run}}, plain)
	compare(t, []scenario{{"hooks", dial + "tls; done true <nil>; " + both, run}}, secure)
}

func TestDifferentTLSSettingsShareNoConnection(t *testing.T) {
	t.Parallel()
	for _, protocol := range []string{secure, h2} {
		r := newRig(t, protocol, 4)
		url := r.serve(hello)
		for _, cfg := range []*tls.Config{{InsecureSkipVerify: true}, {}, nil} {
			r.useTLS(cfg)
			r.get(url)
		}
		r.expect("200 hello; error; error")
	}
}

func TestNextProtosTurnsHTTP2Off(t *testing.T) {
	t.Parallel()
	r := newRig(t, h2, 1)
	r.useTLS(&tls.Config{InsecureSkipVerify: true, NextProtos: []string{"http/1.1"}})
	r.get(r.serve(func(w http.ResponseWriter, req *http.Request) { io.WriteString(w, req.Proto) }))
	r.expect("200 HTTP/1.1")
}

func TestManyHostsFitUnderTheCap(t *testing.T) {
	t.Parallel()
	for _, protocol := range []string{plain, secure, h2} {
		r := newRig(t, protocol, 3)
		var urls []string
		for range 6 {
			urls = append(urls, r.serve(echo))
		}
		var callers sync.WaitGroup
		for caller := range 8 {
			callers.Go(func() {
				for i := range 12 {
					nonce := fmt.Sprint(caller, "/", i)
					resp, err := r.client.Do(r.request("POST", urls[(caller+i)%len(urls)], strings.NewReader(nonce)))
					if err != nil {
						t.Error(err)
						return
					}
					if body, err := io.ReadAll(resp.Body); string(body) != nonce {
						t.Errorf("sent %q, got %q, %v", nonce, body, err)
					}
				}
			})
		}
		callers.Wait()
		r.note("peak %d, evicted %v", r.stats().PeakOpen, r.stats().EvictedDirect > 0)
		r.expect("peak 3, evicted true")
	}
}

// goroutinesOfOurs counts the goroutines that are in the package's code.
func goroutinesOfOurs() (n int) {
	stacks := make([]byte, 1<<20)
	for stack := range strings.SplitSeq(string(stacks[:runtime.Stack(stacks, true)]), "\n\n") {
		if strings.Contains(stack, "/loop/httppool.") {
			n++
		}
	}
	return n
}

func TestARequestWithoutABodyNeedsNoGoroutine(t *testing.T) {
	r := newRig(t, secure, 1)
	r.until("earlier tests have wound down", func() bool { return goroutinesOfOurs() == 0 })
	url := r.serve(func(w http.ResponseWriter, req *http.Request) {
		if req.URL.Path == "/count" {
			fmt.Fprint(w, goroutinesOfOurs())
		} else {
			fmt.Fprint(w, "warm")
		}
	})
	r.get(url)
	r.until("the handshake's goroutine has ended", func() bool { return goroutinesOfOurs() == 0 })
	r.get(url + "/count")
	r.note("idle %d", goroutinesOfOurs())
	r.expect("200 warm; 200 1; idle 0")
}

func TestAHandshakeThatIsCutOffIsTriedAgain(t *testing.T) {
	t.Parallel()
	r := newRig(t, secure, 1)
	cfg, _ := testTLS()
	r.get("https://" + r.listen(nil, func(w *wire) {
		if w.nth > 1 {
			w.Conn = tls.Server(w.Conn, cfg)
			w.in.Reset(w.Conn)
			w.answerAll(ok("hello"))
		}
	}))
	r.expect("200 hello")
}

func TestMisuseGetsAnError(t *testing.T) {
	t.Parallel()
	r := newRig(t, plain, 2)
	r.useTLS(nil)
	url := r.serve(hello)

	foreign, err := r.loop.Connect(t.Context(), url, loop.Contact{
		Addrs: []string{strings.TrimPrefix(url, "http://")},
		Handshake: func(_ context.Context, link loop.Link) (loop.Link, error) {
			link.Value = "another protocol's state"
			return link, nil
		},
	})
	r.must(err)
	foreign.Release()
	_, err = r.get(url)
	r.note("%v", strings.Contains(err.Error(), "made by other code"))

	r.must(r.loop.Drain(t.Context()))
	_, err = r.get(url)
	r.note("%v", errors.Is(err, loop.ErrClosed))

	r.client = &http.Client{Transport: &httppool.Transport{}, Timeout: time.Minute}
	r.get(url)
	r.client.CloseIdleConnections()
	r.expect("error; true; error; true; error")
}
