package httppool_test

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
)

// twice has two requests answered with response, on any number of connections.
func twice(response string) func(*rig) {
	return func(r *rig) {
		url := r.script(func(w *wire) { w.answerAll(response) })
		r.get(url)
		r.get(url)
		r.noteConnections()
	}
}

// hangUpAfter has one request answered with response, and the connection closed.
func hangUpAfter(response string) func(*rig) {
	return func(r *rig) {
		r.get(r.script(func(w *wire) { w.answer(response) }))
		r.noteConnections()
	}
}

// dropSecond has the server read the second request, send last and hang up.
func dropSecond(last string, second func(r *rig, url string) *http.Request) func(*rig) {
	return func(r *rig) {
		url := r.script(func(w *wire) {
			if w.nth == 1 {
				w.answer(ok("first"))
				w.answer(last)
			} else if req := w.header(); req != nil {
				body, _ := io.ReadAll(req.Body)
				w.say(ok("again " + string(body)))
			}
		})
		r.get(url)
		r.do(second(r, url))
		r.noteConnections()
	}
}

func plainGet(r *rig, url string) *http.Request { return r.request("GET", url, nil) }

const (
	chunked   = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
	switching = "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
)

func TestHTTP1Agrees(t *testing.T) {
	t.Parallel()
	compare(t, http1Scenarios, plain, secure)
}

var http1Scenarios = []scenario{
	{"chunks", "200 abc; 200 abc; connections 1", twice(chunked + "1;x=y\r\na\r\n2\r\nbc\r\n0\r\nLate: 1\r\n\r\n")},
	{"Connection: close", "200 a; 200 a; connections 2", twice("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 1\r\n\r\na")},
	{"HTTP/1.0", "200 a; 200 a; connections 2", twice("HTTP/1.0 200 OK\r\nContent-Length: 1\r\n\r\na")},
	{"HTTP/1.0 keep-alive", "200 a; 200 a; connections 1", twice("HTTP/1.0 200 OK\r\nConnection: keep-alive\r\nContent-Length: 1\r\n\r\na")},
	{"304 with a length", "304; 304; connections 1", twice("HTTP/1.1 304 Not Modified\r\nContent-Length: 9\r\n\r\n")},
	{"1xx unasked", "200 a; 200 a; connections 1", twice("HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 102 Processing\r\n\r\n" + ok("a"))},
	{"101 with no protocol", "101; 101; connections 2", twice("HTTP/1.1 101 Switching Protocols\r\n\r\n")},
	{"not HTTP", "error; error; connections 2", twice("SSH-2.0-server\r\n")},
	{"two lengths", "error; error; connections 2", twice("HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab")},
	{"a bad chunk", "200 a; error; 200 a; error; connections 2", twice(chunked + "1\r\na\r\nzz\r\n")},
	{"a body up to the hang-up", "200 all; connections 1", hangUpAfter("HTTP/1.1 200 OK\r\n\r\nall")},
	{"a cut body", "200 ha; error; connections 1", hangUpAfter("HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\nha")},
	{"cut chunks", "200 a; error; connections 1", hangUpAfter(chunked + "1\r\na\r\n")},
	{"no replay on a new connection", "error; connections 1", hangUpAfter("")},

	{"GET is replayed", "200 first; 200 again; connections 2", dropSecond("", plainGet)},
	{"no replay once the answer began", "200 first; error; connections 1", dropSecond("HTTP/1.1 2", plainGet)},
	{"POST is not replayed", "200 first; error; connections 1", dropSecond("", func(r *rig, url string) *http.Request {
		return r.request("POST", url, strings.NewReader("body"))
	})},
	{"POST with a key is replayed", "200 first; 200 again body; connections 2", dropSecond("", func(r *rig, url string) *http.Request {
		return r.request("POST", url, strings.NewReader("body"), "Idempotency-Key", "1")
	})},
	{"a spent body is not replayed", "200 first; error; connections 1", dropSecond("", func(r *rig, url string) *http.Request {
		return r.request("POST", url, newSource(strings.NewReader("body")), "Idempotency-Key", "1")
	})},

	{"stray bytes behind a response", "200 first; 200 second", func(r *rig) {
		dropped := make(chan struct{})
		url := r.script(func(w *wire) {
			if w.nth == 1 {
				w.answer(ok("first") + ok("stray"))
				w.awaitHangUp()
				close(dropped)
			}
			w.answerAll(ok("second"))
		})
		r.get(url)
		r.await("the client hangs up", dropped)
		r.get(url)
	}},
	{"the limit on response headers", "error; true", func(r *rig) {
		_, err := r.get(r.script(func(w *wire) { w.answer("HTTP/1.1 200 OK\r\nX: " + strings.Repeat("x", 11<<20) + "\r\n\r\n") }))
		r.note("%v", err != nil && strings.Contains(err.Error(), "headers exceeded 10485760 bytes"))
	}},
	{"the limit covers 1xx together", "error", func(r *rig) {
		hint := "HTTP/1.1 103 Early Hints\r\nX: " + strings.Repeat("x", 1<<20) + "\r\n\r\n"
		r.get(r.script(func(w *wire) { w.answer(strings.Repeat(hint, 11) + ok("late")) }))
	}},
	{"the limit spares the body", "11534336", func(r *rig) {
		n, err := io.Copy(io.Discard, r.start(plainGet(r, r.script(func(w *wire) { w.answer(ok(strings.Repeat("x", 11<<20))) }))).Body)
		r.must(err)
		r.note("%d", n)
	}},
	{"an answer before the upload ends", "413 no; 200 next; connections 2", func(r *rig) {
		url := r.script(func(w *wire) {
			if w.nth == 1 {
				w.header()
				w.say("HTTP/1.1 413 Too Large\r\nContent-Length: 2\r\n\r\nno")
				<-r.Context().Done()
			}
			w.answerAll(ok("next"))
		})
		body := newSource(endless)
		r.do(r.request("POST", url, body))
		r.await("the body is closed", body.closed)
		r.get(url)
		r.noteConnections()
	}},
	{"the request's body is short", "error", func(r *rig) {
		req := r.request("POST", r.script((*wire).awaitHangUp), newSource(strings.NewReader("four")))
		req.ContentLength = 5
		r.do(req)
	}},
	{"100-continue is declined", "417 no", func(r *rig) {
		body := newSource(readerFunc(func([]byte) (int, error) {
			r.note("the body was read")
			return 0, io.EOF
		}))
		url := r.script(func(w *wire) {
			w.header()
			w.say("HTTP/1.1 417 No\r\nConnection: close\r\nContent-Length: 2\r\n\r\n")
			select {
			case <-body.closed:
				w.say("no")
			case <-r.Context().Done():
			}
		})
		r.do(r.request("PUT", url, body, "Expect", "100-continue"))
	}},
	{"100-continue is ignored", "200 read", func(r *rig) {
		r.do(r.request("PUT", r.script(func(w *wire) { w.answer(ok("read")) }), strings.NewReader("body"), "Expect", "100-continue"))
	}},
	{"100-continue gets a final answer", "200 early; body", func(r *rig) {
		arrived := make(chan struct{})
		var body []byte
		r.do(r.request("PUT", r.script(func(w *wire) {
			req := w.header()
			w.say("HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\n")
			body, _ = io.ReadAll(req.Body)
			w.say("early")
			close(arrived)
		}), strings.NewReader("body"), "Expect", "100-continue"))
		r.await("the body arrives", arrived)
		r.note("%s", body)
	}},
	{"an upgrade outlives its context", "hi; echo; 101", func(r *rig) {
		req, cancel := cancellable(r.request("GET", r.script(func(w *wire) {
			w.answer(switching + "hi")
			io.Copy(w, w.in)
		}), nil, "Connection", "keep-alive, Upgrade", "Upgrade", "websocket"))
		resp := r.start(req)
		cancel()
		r.read(resp.Body, 2)
		io.WriteString(resp.Body.(io.Writer), "echo")
		r.read(resp.Body, 4)
		r.must(resp.Body.(interface{ CloseWrite() error }).CloseWrite())
		r.drain(resp)
	}},
}

// net/http reads an idle connection all the time, so there this is a race.
func TestBytesSentWhileIdleNeverReachTheNextRequest(t *testing.T) {
	t.Parallel()
	for _, protocol := range []string{plain, secure} {
		r := newRig(t, protocol, 1)
		idle, sent := make(chan struct{}), make(chan struct{})
		url := r.script(func(w *wire) {
			if w.nth == 1 {
				w.answer(ok("first"))
				<-idle
				w.say(ok("stray"))
				close(sent)
			}
			w.answerAll(ok("second"))
		})
		r.get(url)
		close(idle)
		r.await("the stray response is sent", sent)
		// Not replayable: the connection must be turned down before anything is written.
		r.do(r.request("POST", url, newSource(strings.NewReader("body"))))
		r.expect("200 first; 200 second")
	}
}

func TestAFailedGetBodyIsReported(t *testing.T) {
	t.Parallel()
	r := newRig(t, plain, 1)
	url := r.script(func(w *wire) {
		w.answer(ok("first"))
		w.answer("")
	})
	r.get(url)
	req := r.request("GET", url, strings.NewReader("body"))
	req.GetBody = func() (io.ReadCloser, error) { return nil, errOwn }
	_, err := r.do(req)
	r.note("%v", errors.Is(err, errOwn))
	r.expect("200 first; error; true")
}

func TestAnAnswerSurvivesAFailedUpload(t *testing.T) {
	t.Parallel()
	r := newRig(t, plain, 1)
	answered := make(chan struct{})
	body := newSource(endless)
	resp := r.start(r.request("POST", r.script(func(w *wire) {
		w.header()
		w.say("HTTP/1.1 413 Too Large\r\nContent-Length: 2\r\n\r\nno")
		<-answered
	}), body))
	close(answered)
	r.await("the upload fails", body.closed)
	r.drain(resp)
	r.expect("413 no")
}
