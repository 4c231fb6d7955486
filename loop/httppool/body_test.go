package httppool_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"runtime"
	"strings"
	"testing"
	"weak"

	"github.com/berth/berth/loop"
)

func TestABodyThatHasArrivedHoldsNoLease(t *testing.T) {
	t.Parallel()
	long := strings.Repeat("x", 20_000)
	for _, protocol := range []string{plain, secure} {
		for _, c := range []struct{ response, body, trailer string }{
			{ok("short"), "short", ""},
			{ok(long), long, ""},
			{chunked + "2\r\nab\r\n0\r\n\r\n", "ab", ""},
			{chunked + fmt.Sprintf("%x\r\n%s\r\n0\r\nLate: 1\r\n\r\n", len(long), long), long, "1"},
		} {
			r := newRig(t, protocol, 1)
			sent := make(chan struct{}, 2)
			url := r.script(func(w *wire) {
				for w.answer(c.response) {
					sent <- struct{}{}
				}
			})
			afterAll := &httptrace.ClientTrace{GotFirstResponseByte: func() { <-sent }}
			first, second := r.start(traced(plainGet(r, url), afterAll)), r.start(traced(plainGet(r, url), afterAll))
			r.noteConnections()
			r.expect("connections 1")
			for _, resp := range []*http.Response{first, second} {
				if body, err := io.ReadAll(resp.Body); string(body) != c.body || err != nil || resp.Trailer.Get("Late") != c.trailer {
					t.Errorf("got %.20q, %v, %v", body, resp.Trailer, err)
				}
			}
		}
	}
}

func TestAnHTTP2BodyThatHasArrivedOutlivesItsConnection(t *testing.T) {
	t.Parallel()
	r := newRig(t, h2, 1)
	finish := make(chan struct{})
	url := r.serve(func(w http.ResponseWriter, _ *http.Request) {
		flush(w, "whole")
		<-finish
		w.Header().Set(http.TrailerPrefix+"Late", "1")
	})
	unread := []*http.Response{r.start(plainGet(r, url)), r.start(plainGet(r, url))}
	close(finish)
	r.get(r.serve(hello))
	for _, resp := range unread {
		r.drain(resp)
		r.note("%s", resp.Trailer.Get("Late"))
	}
	r.expect("200 hello; 200 whole; 1; 200 whole; 1")
}

func TestClosingABodyThatArrivedLateKeepsTheConnection(t *testing.T) {
	t.Parallel()
	for _, protocol := range []string{plain, secure} {
		r := newRig(t, protocol, 1)
		goOn, sent := make(chan struct{}), make(chan struct{})
		url := r.script(func(w *wire) {
			w.answer(chunked)
			<-goOn
			w.say("4\r\ngone\r\n0\r\n\r\n")
			offerClose(sent)
			w.answerAll(ok("next"))
		})
		resp := r.start(plainGet(r, url))
		close(goOn)
		r.await("the body is sent", sent)
		resp.Body.Close()
		r.get(url)
		r.noteConnections()
		r.expect("200 next; connections 1")
	}
}

func TestADroppedBodyIsReclaimedAndReported(t *testing.T) {
	t.Parallel()
	for _, protocol := range []string{plain, h2, "upgrade"} {
		t.Run(protocol, func(t *testing.T) {
			events := make(chan loop.Event, 100)
			r := &rig{T: t, protocol: strings.Replace(protocol, "upgrade", plain, 1), loop: startLoop(t, 1, loop.WithEvents(events)), client: &http.Client{}}
			r.useClient(trusting())
			url, _ := stall(r, "part", func() {})
			if protocol == "upgrade" {
				url = r.script(func(w *wire) { w.answerAll(switching) })
			}
			_, file, line, _ := runtime.Caller(0)
			r.client.Do(plainGet(r, url))
			r.until("the lease ends", func() bool {
				runtime.GC()
				return r.stats().Leased == 0
			})
			for len(events) > 0 {
				if e := <-events; e.Type == loop.EventLeak {
					r.note("%s", e.Site)
				}
			}
			r.expect(fmt.Sprint(file, ":", line+1))
		})
	}
}

func TestAKeepAliveHintRetiresTheConnection(t *testing.T) {
	t.Parallel()
	hinting := func(hint string) string { return "HTTP/1.1 204 None\r\nKeep-Alive: " + hint + "\r\n\r\n" }
	for hint, connections := range map[string]string{"timeout=0": "2", "timeout=60, max=0": "2", "timeout=60, max=5": "1", "timeout=soon": "1"} {
		r := newRig(t, plain, 1)
		twice(hinting(hint))(r)
		r.expect("204; 204; connections " + connections)
	}
	r := newRig(t, plain, 1)
	left := make(chan struct{})
	r.get(r.script(func(w *wire) {
		w.answerAll(hinting("max=9, Timeout=1"))
		close(left)
	}))
	r.await("the client hangs up", left)
}

func TestAnHTTP2ResponseEndsWhileItsUploadBlocks(t *testing.T) {
	t.Parallel()
	r := newRig(t, h2, 1)
	reading := make(chan struct{})
	blocked := readerFunc(func([]byte) (int, error) {
		offerClose(reading)
		<-t.Context().Done()
		return 0, io.EOF
	})
	r.do(r.request("POST", r.serve(func(w http.ResponseWriter, req *http.Request) {
		<-reading
		hello(w, req)
	}), blocked))
	r.expect("200 hello")
}

// A cache or a crawler keeps headers long after their responses.
func TestAKeptHeaderKeepsNothingElse(t *testing.T) {
	r := newRig(t, plain, 1)
	url := r.script(func(w *wire) { w.answerAll("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\npart") })
	req := plainGet(r, url)
	header, request := r.start(req).Header, weak.Make(req)
	r.until("the dropped body and its request are collected", func() bool {
		runtime.GC()
		return r.stats().Leased == 0 && request.Value() == nil
	})
	runtime.KeepAlive(header)
}
