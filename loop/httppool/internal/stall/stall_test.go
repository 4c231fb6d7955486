package stall_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/berth/berth/loop/httppool/internal/stall"
	"github.com/berth/berth/loop/internal/looptest"
)

const (
	tick     = 50 * time.Millisecond
	patience = time.Second
	// outlast is how long a transfer must survive to show that it is not cut.
	outlast = 2 * patience
)

func TestMain(m *testing.M) { looptest.Main(m) }

type listener struct{ net.Listener }

func (ln listener) Accept() (net.Conn, error) {
	conn, err := ln.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return stall.Watch(conn, stall.Policy{Reads: true, Writes: true, Tick: tick, Patience: func() time.Duration { return patience }}), nil
}

// A rig is a watched server and its one client.
type rig struct {
	*testing.T
	client *http.Client
	url    string
	closed chan struct{}
}

// overEachProtocol runs f against a server with the given handler.
func overEachProtocol(t *testing.T, handler http.HandlerFunc, f func(r *rig)) {
	t.Parallel()
	for _, http2 := range []bool{false, true} {
		t.Run(fmt.Sprint("HTTP/2=", http2), func(t *testing.T) {
			t.Parallel()
			protocols := new(http.Protocols)
			protocols.SetHTTP1(!http2)
			protocols.SetUnencryptedHTTP2(http2)
			ln := looptest.Must(net.Listen("tcp", "127.0.0.1:0"))
			r := &rig{t, &http.Client{Transport: &http.Transport{Protocols: protocols}}, "http://" + ln.Addr().String(), make(chan struct{}, 2)}
			type key struct{}
			s := &http.Server{
				Protocols:   protocols,
				ConnContext: func(ctx context.Context, c net.Conn) context.Context { return context.WithValue(ctx, key{}, c) },
				ConnState: func(c net.Conn, state http.ConnState) {
					if watched, ok := c.(*stall.Conn); ok {
						watched.SetActive(state == http.StateActive)
					}
					if state == http.StateClosed {
						r.closed <- struct{}{}
					}
				},
				Handler: http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
					req.Context().Value(key{}).(*stall.Conn).Serve(handler, w, req)
				}),
			}
			go s.Serve(listener{ln})
			defer s.Close()
			f(r)
		})
	}
}

func (r *rig) expectAnswer(body io.Reader, want string) {
	resp, err := r.client.Post(r.url, "", body)
	looptest.Check(r, err)
	defer resp.Body.Close()
	got, err := io.ReadAll(resp.Body)
	looptest.Check(r, err)
	looptest.Equal(r, "the answer", string(got), want)
}

// upload returns a body with a part after each of the pauses.
func upload(pauses ...time.Duration) io.Reader {
	body, feed := io.Pipe()
	go func() {
		defer feed.Close()
		for _, pause := range pauses {
			time.Sleep(pause)
			io.WriteString(feed, "x")
		}
	}()
	return body
}

func count(w http.ResponseWriter, req *http.Request) {
	n, err := io.Copy(io.Discard, req.Body)
	fmt.Fprint(w, n, err)
}

func flood(w http.ResponseWriter, _ *http.Request) {
	for part := make([]byte, 8<<20); ; {
		if _, err := w.Write(part); err != nil {
			return
		}
	}
}

func stalledUpload(r *rig) {
	body, feed := io.Pipe()
	defer feed.Close()
	go r.client.Post(r.url, "", body)
	io.WriteString(feed, "part")
	looptest.Receive(r, r.closed)
}

func TestAStalledUploadIsCut(t *testing.T) { overEachProtocol(t, count, stalledUpload) }

func TestAStalledUploadThatOnlyNetHTTPReadsIsCut(t *testing.T) {
	overEachProtocol(t, func(_ http.ResponseWriter, req *http.Request) {
		if req.ProtoMajor == 2 {
			io.Copy(io.Discard, req.Body) // there net/http would reset the stream, and not wait
		}
	}, stalledUpload)
}

func TestAStalledDownloadIsCut(t *testing.T) {
	overEachProtocol(t, flood, func(r *rig) {
		defer looptest.Must(r.client.Get(r.url)).Body.Close()
		looptest.Receive(r, r.closed)
	})
}

func TestASlowUploadGoesOn(t *testing.T) {
	overEachProtocol(t, count, func(r *rig) {
		r.expectAnswer(upload(slices.Repeat([]time.Duration{outlast / 20}, 20)...), "20 <nil>")
	})
}

func TestASlowDownloadGoesOn(t *testing.T) {
	overEachProtocol(t, flood, func(r *rig) {
		body := looptest.Must(r.client.Get(r.url)).Body
		defer body.Close()
		for range 20 {
			time.Sleep(outlast / 20)
			looptest.Must(io.CopyN(io.Discard, body, 64<<10))
		}
		// What is in the buffers would arrive even after a cut.
		_, err := io.CopyN(io.Discard, body, 20<<20)
		looptest.Check(r, err)
	})
}

func TestASlowHandlerIsNoStall(t *testing.T) {
	overEachProtocol(t, func(w http.ResponseWriter, _ *http.Request) {
		// On HTTP/1.1 this makes net/http read the body, and then wait for a hang-up.
		w.(http.Flusher).Flush()
		time.Sleep(outlast)
		io.WriteString(w, "late")
	}, func(r *rig) { r.expectAnswer(strings.NewReader("unread"), "late") })
}

func TestAHandlersOwnDeadlinesReplaceTheWatch(t *testing.T) {
	overEachProtocol(t, func(w http.ResponseWriter, req *http.Request) {
		http.NewResponseController(w).SetReadDeadline(time.Now().Add(time.Hour))
		count(w, req)
	}, func(r *rig) { r.expectAnswer(upload(0, outlast), "2 <nil>") })
}

func TestAnIdleConnectionIsNoStall(t *testing.T) {
	overEachProtocol(t, count, func(r *rig) {
		r.expectAnswer(strings.NewReader("x"), "1 <nil>")
		time.Sleep(outlast)
		looptest.Equal(r, "connections closed", len(r.closed), 0)
	})
}
