package httppool_test

import (
	"io"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/berth/berth/loop"
)

func (w *wire) allowStreams(n uint32) { w.frame(settingsFrame, 0, 0, "\x00\x03"+word(n)) }

func (w *wire) respond(stream uint32) { w.frame(headersFrame, endStreamAndHeaders, stream, status200) }

func (w *wire) respondToAll() {
	for stream := w.nextRequest(); stream != 0; stream = w.nextRequest() {
		w.respond(stream)
	}
}

func (r *rig) getAtOnce(n int, url string) {
	var callers sync.WaitGroup
	for range n {
		callers.Go(func() { r.get(url) })
	}
	callers.Wait()
}

func TestARaisedStreamLimitServesThoseWhoWait(t *testing.T) {
	t.Parallel()
	r := newRig(t, h2, 1)
	r.getAtOnce(5, r.script(func(w *wire) {
		w.allowStreams(1)
		open := []uint32{w.nextRequest()}
		r.until("the others wait", func() bool { return r.stats().Waiting == 4 })
		for w.allowStreams(5); len(open) < 5; {
			open = append(open, w.nextRequest())
		}
		for _, stream := range open {
			w.respond(stream)
		}
		w.awaitHangUp()
	}))
	r.noteConnections()
	r.expect("200; 200; 200; 200; 200; connections 1")
}

func TestAStreamLimitCanRiseFromZero(t *testing.T) {
	t.Parallel()
	r := newRig(t, h2, 1)
	r.get(r.script(func(w *wire) {
		w.allowStreams(0)
		w.nextFrame(settingsFrame) // the client's own
		w.nextFrame(settingsFrame) // its acknowledgement
		w.allowStreams(1)
		w.respondToAll()
	}))
	r.noteConnections()
	r.expect("200; connections 1")
}

func TestALoweredStreamLimitKeepsTheConnection(t *testing.T) {
	t.Parallel()
	r := newRig(t, h2, 1)
	url := r.script(func(w *wire) {
		w.allowStreams(100)
		first := w.nextRequest()
		w.allowStreams(1)
		w.respond(first)
		second := w.nextRequest()
		r.until("the others wait in the pool", func() bool { return r.stats().Waiting == 2 })
		w.respond(second)
		w.respondToAll()
	})
	r.get(url)
	r.getAtOnce(3, url)
	r.noteConnections()
	r.expect("200; 200; 200; 200; connections 1")
}

func TestAQuietConnectionIsPingedAndKeptIfItAnswers(t *testing.T) {
	t.Parallel()
	r := newRig(t, h2, 1)
	r.configure(func(s *http.Transport) { s.HTTP2 = &http.HTTP2Config{PingTimeout: 2 * time.Second} })
	r.get(r.script(func(w *wire) {
		w.frame(settingsFrame, 0, 0, "")
		stream := w.nextRequest()
		_, ping := w.nextFrame(pingFrame)
		w.frame(pingFrame, 1, 0, ping)
		// Only time can show that the answer has stopped the ping's timeout.
		time.Sleep(3 * time.Second)
		w.respond(stream)
		w.awaitHangUp()
	}))
	r.expect("200")
}

// deafAfterOne serves HTTP/2, but its first connection ignores all after one request.
func deafAfterOne(r *rig) string {
	url := r.script(func(w *wire) {
		if w.frame(settingsFrame, 0, 0, ""); w.nth == 1 {
			w.respond(w.nextRequest())
			w.awaitHangUp()
		}
		w.respondToAll()
	})
	r.get(url)
	return url
}

func TestAGetOnADeadConnectionIsReplayedAfterAPing(t *testing.T) {
	t.Parallel()
	r := newRig(t, h2, 1)
	r.configure(func(s *http.Transport) { s.HTTP2 = &http.HTTP2Config{PingTimeout: time.Second} })
	r.get(deafAfterOne(r))
	r.noteConnections()
	r.expect("200; 200; connections 2")
}

func TestNewRequestsAvoidAConnectionThatIgnoresAPing(t *testing.T) {
	t.Parallel()
	r := newRig(t, h2, 2)
	r.configure(func(s *http.Transport) { s.HTTP2 = &http.HTTP2Config{PingTimeout: time.Hour} })
	url := deafAfterOne(r)
	r.client.Timeout = 300 * time.Millisecond
	r.until("a request succeeds", func() bool {
		_, err := r.client.Get(url)
		return err == nil
	})
}

func TestAGetIsReplayedWhenItsServerShutsDownUnderIt(t *testing.T) {
	t.Parallel()
	for _, answered := range []int{0, 1} {
		r := newRig(t, h2, 1)
		url := r.script(func(w *wire) {
			if w.frame(settingsFrame, 0, 0, ""); w.nth > 1 {
				w.respondToAll()
				return
			}
			for range answered {
				w.respond(w.nextRequest())
			}
			w.frame(goAwayFrame, 0, 0, word(w.nextRequest())+word(0))
		})
		r.get(url)
		r.get(url)
		r.expect("200; 200")
	}
}

// net/http has one error for a connection that dies before its first request, and
// another for one that dies later.
func TestAPostIsReplayedIfItsConnectionDiesJustBeforeIt(t *testing.T) {
	t.Parallel()
	for _, answered := range []int{0, 1} {
		r := newRig(t, h2, 2)
		hangUp := make(chan struct{})
		url := r.script(func(w *wire) {
			if w.frame(settingsFrame, 0, 0, ""); w.nth > 1 {
				w.respondToAll()
				return
			}
			for range answered {
				w.respond(w.nextRequest())
			}
			<-hangUp
			w.Conn.(interface{ CloseWrite() error }).CloseWrite()
			io.Copy(io.Discard, w.in)
		})
		for range answered {
			r.get(url)
		}
		r.do(traced(r.request("POST", url, strings.NewReader("body")), &httptrace.ClientTrace{GotConn: func(i httptrace.GotConnInfo) {
			if i.Conn.(*loop.Conn).ID() == 1 {
				close(hangUp)
				r.until("the client has closed its end", func() bool { return r.stats().Open == 0 })
			}
		}}))
		r.expect(strings.Repeat("200; ", answered) + "200")
	}
}
