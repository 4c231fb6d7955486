package httppool_test

import (
	"encoding/binary"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"
)

const (
	headersFrame, resetFrame, settingsFrame, pingFrame, goAwayFrame = 1, 3, 4, 6, 7

	endStreamAndHeaders = 5
	// status200 is the eighth entry of HPACK's static table.
	status200 = "\x88"
)

func word(n uint32) string { return string(binary.BigEndian.AppendUint32(nil, n)) }

func (w *wire) frame(kind, flags byte, stream uint32, payload string) {
	w.say(word(uint32(len(payload)))[1:] + string([]byte{kind, flags}) + word(stream) + payload)
}

// nextFrame skips to the next frame of a kind. At the end its stream is 0.
func (w *wire) nextFrame(kind byte) (stream uint32, payload string) {
	if start, _ := w.in.Peek(3); string(start) == "PRI" {
		w.in.Discard(len("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"))
	}
	for header := make([]byte, 9); ; {
		if _, err := io.ReadFull(w.in, header); err != nil {
			return 0, ""
		}
		body := make([]byte, binary.BigEndian.Uint32(header)>>8)
		if io.ReadFull(w.in, body); header[3] == kind {
			return binary.BigEndian.Uint32(header[5:]), string(body)
		}
	}
}

func (w *wire) nextRequest() uint32 {
	stream, _ := w.nextFrame(headersFrame)
	return stream
}

// upsetSecond answers every request but the second, which it leaves to upset.
// If that returns false, it hangs up.
func upsetSecond(r *rig, upset func(w *wire, stream uint32) bool) string {
	url := r.script(func(w *wire) {
		w.frame(settingsFrame, 0, 0, "")
		for stream := w.nextRequest(); stream != 0; stream = w.nextRequest() {
			if w.nth != 1 || stream != 3 {
				w.frame(headersFrame, endStreamAndHeaders, stream, status200)
			} else if !upset(w, stream) {
				return
			}
		}
	})
	r.get(url)
	return url
}

func postAfter(upset func(w *wire, stream uint32)) func(*rig) {
	return func(r *rig) {
		r.do(r.request("POST", upsetSecond(r, func(w *wire, stream uint32) bool {
			upset(w, stream)
			return true
		}), strings.NewReader("body")))
		r.noteConnections()
	}
}

func limitStreams(n int) func(*http.Server) {
	return func(s *http.Server) { s.HTTP2 = &http.HTTP2Config{MaxConcurrentStreams: n} }
}

// holdOpen starts n requests whose responses are all unfinished at once.
func holdOpen(r *rig, n int, tune ...func(*http.Server)) {
	finish := make(chan struct{})
	url := r.serve(func(w http.ResponseWriter, req *http.Request) {
		w.Header().Set("Client", req.RemoteAddr)
		flush(w, "open")
		select {
		case <-finish:
		case <-req.Context().Done():
		}
	}, tune...)
	var open []*http.Response
	for range n {
		open = append(open, r.start(plainGet(r, url)))
	}
	close(finish)
	// net/http sometimes dials a connection that it does not use.
	used := map[string]bool{}
	for _, resp := range open {
		used[resp.Header.Get("Client")] = true
		_, err := io.ReadAll(resp.Body)
		r.must(err)
	}
	r.note("connections %d", len(used))
}

func TestHTTP2Agrees(t *testing.T) {
	t.Parallel()
	compare(t, http2Scenarios, h2)
}

var http2Scenarios = []scenario{
	{"requests share a connection", "connections 1", func(r *rig) { holdOpen(r, 150) }},
	{"a full connection gets company", "connections 3", func(r *rig) { holdOpen(r, 9, limitStreams(3)) }},
	{"one stream at a time", "connections 3", func(r *rig) { holdOpen(r, 3, limitStreams(1)) }},
	{"a refused stream is replayed", "200; 200; connections 1", postAfter(func(w *wire, stream uint32) {
		w.frame(resetFrame, 0, stream, word(7))
	})},
	{"a reset stream is not", "200; error; connections 1", postAfter(func(w *wire, stream uint32) {
		w.frame(resetFrame, 0, stream, word(2))
	})},
	{"a stream past GOAWAY is replayed", "200; 200; connections 2", postAfter(func(w *wire, _ uint32) {
		w.frame(goAwayFrame, 0, 0, word(1)+word(0))
	})},
	{"a POST on a dying connection is not", "200; error; connections 1", func(r *rig) {
		r.do(r.request("POST", upsetSecond(r, func(*wire, uint32) bool { return false }), nil))
		r.noteConnections()
	}},
	{"a WebSocket keeps to HTTP/1.1", "200 HTTP/2.0; 200 HTTP/1.1", func(r *rig) {
		url := r.serve(func(w http.ResponseWriter, req *http.Request) { io.WriteString(w, req.Proto) })
		r.get(url)
		r.get(url, "Connection", "Upgrade", "Upgrade", "websocket")
	}},
}

func TestAGetOnADyingHTTP2ConnectionIsReplayed(t *testing.T) {
	t.Parallel()
	r := newRig(t, h2, 2)
	r.get(upsetSecond(r, func(*wire, uint32) bool { return false }))
	r.expect("200; 200")
}

func TestAServerThatAcceptsNoStreamGetsAnError(t *testing.T) {
	t.Parallel()
	r := newRig(t, h2, 2)
	body := newSource(endless)
	_, err := r.do(r.request("POST", r.script(func(w *wire) {
		w.frame(settingsFrame, 0, 0, "\x00\x03"+word(0))
		w.awaitHangUp()
	}), body))
	r.note("%v", strings.Contains(err.Error(), "accept no requests"))
	r.await("the body is closed", body.closed)
	r.expect("error; true")
}

func TestAServerThatOnlyClaimsHTTP2GetsAnError(t *testing.T) {
	t.Parallel()
	r := newRig(t, h2, 2)
	r.get(r.script(func(w *wire) {
		w.frame(resetFrame, 0, 1, word(0))
		w.awaitHangUp()
	}))
	r.expect("error")
}

func TestRequestsOutliveFrequentGoAways(t *testing.T) {
	t.Parallel()
	r := newRig(t, h2, 2)
	url := r.serve(func(w http.ResponseWriter, req *http.Request) {
		if req.URL.RawQuery == "last" {
			w.Header().Set("Connection", "close")
		}
		hello(w, req)
	})
	var callers sync.WaitGroup
	for range 8 {
		callers.Go(func() {
			for _, query := range []string{"", "", "?last", "", ""} {
				r.get(url + query)
			}
		})
	}
	callers.Wait()
	r.expect(strings.Repeat("200 hello; ", 39) + "200 hello")
}

// slowToClose keeps its stream counted for a moment after the response.
type slowToClose struct{ io.Reader }

func (slowToClose) Close() error {
	time.Sleep(20 * time.Millisecond)
	return nil
}

func TestAStreamThatIsEndingDoesNotRetireItsConnection(t *testing.T) {
	t.Parallel()
	r := newRig(t, h2, 2)
	url := r.serve(func(w http.ResponseWriter, req *http.Request) {
		io.Copy(io.Discard, req.Body)
		if req.Method == "GET" {
			flush(w, "open")
			<-req.Context().Done()
		}
	}, limitStreams(2))
	watch := r.start(plainGet(r, url))
	for range 3 {
		r.do(r.request("POST", url, slowToClose{strings.NewReader("body")}))
	}
	watch.Body.Close()
	r.noteConnections()
	r.expect("200; 200; 200; connections 1")
}

func TestAConnectionFullOfUnansweredResetsIsReplaced(t *testing.T) {
	t.Parallel()
	r := newRig(t, h2, 1)
	cancels := make(chan func(), 1)
	url := r.script(func(w *wire) {
		w.frame(settingsFrame, 0, 0, "\x00\x03"+word(2))
		for stream := w.nextRequest(); stream != 0; stream = w.nextRequest() {
			if w.nth == 1 {
				(<-cancels)()
			} else {
				w.frame(headersFrame, endStreamAndHeaders, stream, status200)
			}
		}
	})
	for range 2 {
		req, cancel := cancellable(plainGet(r, url))
		cancels <- cancel
		r.do(req)
	}
	r.get(url)
	r.expect("error; error; 200")
}

func TestAnHTTP2UploadOutlastsItsResponse(t *testing.T) {
	t.Parallel()
	const dataFrame, endHeaders, endStream = 0, 4, 1
	upload := func(answer func(w *wire, stream uint32)) func(*rig) {
		return func(r *rig) {
			rest := make(chan string, 1)
			url := r.script(func(w *wire) {
				w.frame(settingsFrame, 0, 0, "")
				answer(w, w.nextRequest())
				_, data := w.nextFrame(dataFrame)
				rest <- data
				w.awaitHangUp()
			})
			body, feed := io.Pipe()
			resp := r.start(r.request("POST", url, body))
			defer resp.Body.Close()
			text, err := io.ReadAll(resp.Body)
			r.must(err)
			if r.loop != nil {
				// A connection without a lease would be closed here.
				r.client.CloseIdleConnections()
			}
			time.Sleep(100 * time.Millisecond) // a cut would have happened by now
			io.WriteString(feed, "late")
			feed.Close()
			r.note("%q, then %q", text, <-rest)
		}
	}
	compare(t, []scenario{
		{"with a body", `"early", then "late"`, upload(func(w *wire, stream uint32) {
			w.frame(headersFrame, endHeaders, stream, status200)
			w.frame(dataFrame, endStream, stream, "early")
		})},
		{"empty", `"", then "late"`, upload(func(w *wire, stream uint32) {
			w.frame(headersFrame, endStreamAndHeaders, stream, status200)
		})},
	}, h2)
}
