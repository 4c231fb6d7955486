package httppool_test

import (
	"bufio"
	"compress/gzip"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/berth/berth/loop/httppool"
)

// maxFuzzed keeps a response in one loopback packet, so that its stray bytes have
// all arrived when the next request starts.
const maxFuzzed = 12 << 10

// summary reads at most limit bytes of a body, and says what the caller saw.
func summary(code int, body io.Reader, limit int64) string {
	text, err := io.ReadAll(io.LimitReader(body, limit))
	if err != nil {
		return fmt.Sprint(code, " and a bad body")
	}
	return fmt.Sprintf("%d %q", code, text)
}

// A watchedEnd notes a read past the end of its text.
type watchedEnd struct {
	io.Reader
	reached bool
}

func (w *watchedEnd) Read(p []byte) (int, error) {
	n, err := w.Reader.Read(p)
	w.reached = w.reached || err != nil
	return n, err
}

// model says what a client should make of response.
func model(from io.Reader, method string, limit int64) string {
	for in := bufio.NewReader(from); ; {
		resp, err := http.ReadResponse(in, &http.Request{Method: method})
		switch {
		case err != nil:
			return "error"
		case resp.StatusCode == http.StatusSwitchingProtocols:
			return "101"
		case resp.StatusCode/100 == 1:
			continue
		case resp.Body == http.NoBody || limit == 0 || !strings.EqualFold(resp.Header.Get("Content-Encoding"), "gzip"):
			return summary(resp.StatusCode, resp.Body, limit)
		}
		text, err := gzip.NewReader(resp.Body)
		if err != nil {
			return summary(resp.StatusCode, readerFunc(func([]byte) (int, error) { return 0, err }), limit)
		}
		return summary(resp.StatusCode, text, limit)
	}
}

// FuzzResponse has a server send any bytes. The caller must see what they say,
// the lease must end, and the next request must get its own answer. The cap is
// one, so a leaked lease stops that request.
func FuzzResponse(f *testing.F) {
	for _, seed := range []string{
		"", ok("a"), ok("a") + ok("stray"), switching + "hi",
		chunked + "1\r\na\r\n0\r\nLate: 1\r\n\r\n",
		"HTTP/1.0 200 OK\r\n\r\nall",
		"HTTP/1.1 103 Hints\r\n\r\nHTTP/1.1 204 None\r\nConnection: close\r\n\r\n",
		strings.Replace(ok(gzipped("text")), "\r\n", "\r\nContent-Encoding: gzip\r\n", 1),
	} {
		f.Add(seed, uint8(0), uint16(999))
		f.Add(seed, uint8(len(seed)), uint16(1))
	}

	type script struct {
		response string
		hangUp   bool
	}
	var current atomic.Pointer[script]
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		f.Fatal(err)
	}
	defer ln.Close()
	serve := func(conn *net.TCPConn) {
		defer conn.Close()
		conn.SetLinger(0) // leaves no port in TIME_WAIT
		w := &wire{Conn: conn, in: bufio.NewReader(conn)}
		for req := w.header(); req != nil; req = w.header() {
			io.Copy(io.Discard, req.Body)
			if req.URL.Path != "/fuzz" {
				w.say(ok(req.URL.Path))
			} else if s := current.Load(); s.hangUp {
				w.say(s.response)
				conn.CloseWrite()
			} else {
				w.say(s.response)
			}
		}
	}
	go func() {
		for conn, err := ln.Accept(); err == nil; conn, err = ln.Accept() {
			go serve(conn.(*net.TCPConn))
		}
	}()
	transport := httppool.NewTransport(startLoop(f, 1), httppool.WithProxy(nil))
	url, runs := "http://"+ln.Addr().String(), 0

	f.Fuzz(func(t *testing.T, response string, kind uint8, limit uint16) {
		response = response[:min(len(response), maxFuzzed)]
		r, method := &rig{T: t}, []string{"GET", "HEAD", "POST"}[kind%3]
		text := &watchedEnd{Reader: strings.NewReader(response)}
		want := model(text, method, int64(limit))
		current.Store(&script{response, text.reached})

		var body io.Reader
		if method == "POST" {
			body = strings.NewReader("body")
		}
		got := "error"
		if resp, err := transport.RoundTrip(r.request(method, url+"/fuzz", body)); err == nil {
			if got = "101"; resp.StatusCode != http.StatusSwitchingProtocols {
				got = summary(resp.StatusCode, resp.Body, int64(limit))
			}
			resp.Body.Close()
		}
		if got != want {
			t.Errorf("got %s, want %s", got, want)
		}

		runs++
		nonce := fmt.Sprint("/", runs)
		resp, err := transport.RoundTrip(r.request("GET", url+nonce, nil))
		r.must(err)
		r.drain(resp)
		r.expect("200 " + nonce)
	})
}
