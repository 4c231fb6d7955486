package httppool_test

import (
	"bufio"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
)

// serve starts net/http's server and returns its URL.
func (r *rig) serve(handler http.HandlerFunc, tune ...func(*http.Server)) string {
	s := httptest.NewUnstartedServer(handler)
	s.Config.ErrorLog = log.New(io.Discard, "", 0)
	s.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			r.accepted.Add(1)
		}
	}
	for _, f := range tune {
		f(s.Config)
	}
	if s.EnableHTTP2 = r.protocol == h2; r.protocol == plain {
		s.Start()
	} else {
		certificate, _ := testTLS()
		s.TLS = &tls.Config{Certificates: certificate.Certificates}
		s.StartTLS()
	}
	r.Cleanup(func() {
		s.CloseClientConnections()
		s.Close()
	})
	return s.URL
}

// A wire is the server's end of a connection; nth counts the rig's from 1.
type wire struct {
	net.Conn
	in  *bufio.Reader
	nth int32
}

func (w *wire) say(text string) { io.WriteString(w, text) }

// header reads a request up to its body, and returns nil at the end.
func (w *wire) header() *http.Request {
	req, _ := http.ReadRequest(w.in)
	return req
}

// answer reads a whole request and replies with text.
func (w *wire) answer(text string) bool {
	req := w.header()
	if req != nil {
		io.Copy(io.Discard, req.Body)
		w.say(text)
	}
	return req != nil
}

func (w *wire) answerAll(text string) {
	for w.answer(text) {
	}
}

func (w *wire) awaitHangUp() { io.Copy(io.Discard, w.in) }

func ok(body string) string {
	return fmt.Sprintf("HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s", len(body), body)
}

// script starts a server that runs f on each connection, and returns its URL.
func (r *rig) script(f func(w *wire)) string {
	if r.protocol == plain {
		return "http://" + r.listen(nil, f)
	}
	cfg, _ := testTLS()
	cfg = cfg.Clone()
	if r.protocol == h2 {
		cfg.NextProtos = []string{"h2"}
	}
	return "https://" + r.listen(cfg, f)
}

func (r *rig) listen(cfg *tls.Config, f func(w *wire)) string {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	r.must(err)
	var running sync.WaitGroup
	running.Go(func() {
		for {
			raw, err := ln.Accept()
			if err != nil {
				return
			}
			w := &wire{Conn: raw, nth: r.accepted.Add(1)}
			if cfg != nil {
				w.Conn = tls.Server(raw, cfg)
			}
			w.in = bufio.NewReader(w.Conn)
			context.AfterFunc(r.Context(), func() { raw.Close() })
			running.Go(func() {
				defer w.Close()
				f(w)
			})
		}
	})
	r.Cleanup(func() {
		ln.Close()
		running.Wait()
	})
	return ln.Addr().String()
}

func hello(w http.ResponseWriter, _ *http.Request) { io.WriteString(w, "hello") }

func echo(w http.ResponseWriter, req *http.Request) {
	body, _ := io.ReadAll(req.Body)
	w.Write(body)
}

func flush(w http.ResponseWriter, text string) {
	io.WriteString(w, text)
	w.(http.Flusher).Flush()
}
