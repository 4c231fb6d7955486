package httppool_test

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/fstest"
	"time"
)

// wrapDials has the client dial with a function that passes each connection through wrap.
func (r *rig) wrapDials(wrap func(*net.TCPConn) net.Conn) {
	r.configure(func(s *http.Transport) {
		s.DialContext = func(ctx context.Context, network, addr string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, network, addr)
			if err != nil {
				return nil, err
			}
			return wrap(conn.(*net.TCPConn)), nil
		}
	})
}

// A writeFailer fails its writes while its reads go on, as a write deadline does.
type writeFailer struct {
	net.Conn
	fails func(p []byte) bool
}

func (c writeFailer) Write(p []byte) (int, error) {
	if c.fails(p) {
		return 0, errOwn
	}
	return c.Conn.Write(p)
}

func TestAFailedWriteEndsTheRequestThoughReadsGoOn(t *testing.T) {
	t.Parallel()
	failOnce := func(r *rig, marker string) {
		var failed atomic.Bool
		r.wrapDials(func(c *net.TCPConn) net.Conn {
			return writeFailer{c, func(p []byte) bool { return strings.Contains(string(p), marker) && !failed.Swap(true) }}
		})
	}
	readAll := func(_ http.ResponseWriter, req *http.Request) { io.Copy(io.Discard, req.Body) }
	compare(t, []scenario{
		{"in the header", "error; true", func(r *rig) {
			failOnce(r, "GET")
			_, err := r.get(r.serve(hello))
			r.note("%v", errors.Is(err, errOwn))
		}},
		{"in the body", "error; true", func(r *rig) {
			failOnce(r, "payload")
			_, err := r.do(r.request("POST", r.serve(readAll), newSource(strings.NewReader("payload"))))
			r.note("%v", strings.Contains(err.Error(), errOwn.Error()))
		}},
		{"on a reused connection", "200 hello; 200 hello; connections 2", func(r *rig) {
			failOnce(r, "DELETE")
			url := r.serve(hello)
			r.get(url)
			r.do(r.request("DELETE", url, nil))
			r.noteConnections()
		}},
	}, plain)
}

type fileSpy struct {
	*net.TCPConn
	sawFile *atomic.Bool
}

func (c fileSpy) ReadFrom(from io.Reader) (int64, error) {
	if sized, ok := from.(*io.LimitedReader); ok {
		_, isFile := sized.R.(*os.File)
		c.sawFile.Store(isFile)
	}
	return c.TCPConn.ReadFrom(from)
}

// A fakeConn has only the methods that net/http calls.
type fakeConn struct {
	net.Conn
	real net.Conn
}

func (c fakeConn) Read(p []byte) (int, error)  { return c.real.Read(p) }
func (c fakeConn) Write(p []byte) (int, error) { return c.real.Write(p) }
func (c fakeConn) Close() error                { return c.real.Close() }

type closeSpy struct {
	net.Conn
	closes *atomic.Int32
}

func (c closeSpy) Close() error {
	defer c.closes.Add(1)
	return c.Conn.Close()
}

func TestADialFunctionsConnectionIsUsedAsInNetHTTP(t *testing.T) {
	t.Parallel()
	putFile := func(r *rig, flag int, length int64) (sawFile bool) {
		var saw atomic.Bool
		r.wrapDials(func(c *net.TCPConn) net.Conn { return fileSpy{c, &saw} })
		path := filepath.Join(r.TempDir(), "body")
		r.must(os.WriteFile(path, []byte("contents"), 0o600))
		file, err := os.OpenFile(path, flag, 0)
		r.must(err)
		req := r.request("PUT", r.serve(func(w http.ResponseWriter, req *http.Request) {
			if body, err := io.ReadAll(req.Body); err != nil {
				panic(http.ErrAbortHandler)
			} else {
				w.Write(body)
			}
		}), file)
		req.ContentLength = length
		r.do(req)
		return saw.Load()
	}
	compare(t, []scenario{
		{"a file goes to ReadFrom", "200 contents; true", func(r *rig) { r.note("%v", putFile(r, os.O_RDONLY, 8)) }},
		{"a file is too short", "error", func(r *rig) { putFile(r, os.O_RDONLY, 9) }},
		{"a file cannot be read", "error", func(r *rig) { putFile(r, os.O_WRONLY, 8) }},
		{"it has no addresses", "200 hello", func(r *rig) {
			r.wrapDials(func(c *net.TCPConn) net.Conn { return fakeConn{real: c} })
			r.get(r.serve(hello))
		}},
		{"it is closed before its failure is reported", "error; closes 1", func(r *rig) {
			var closes atomic.Int32
			r.wrapDials(func(c *net.TCPConn) net.Conn { return closeSpy{c, &closes} })
			r.get(strings.Replace(r.serve(hello), "http", "https", 1))
			r.note("closes %d", closes.Load())
		}},
	}, plain)
	compare(t, []scenario{{"GotConn shows it", "true; 200 hello", func(r *rig) {
		r.wrapDials(func(c *net.TCPConn) net.Conn { return fileSpy{c, new(atomic.Bool)} })
		r.do(traced(plainGet(r, r.serve(hello)), &httptrace.ClientTrace{GotConn: func(i httptrace.GotConnInfo) {
			if secured, ok := i.Conn.(*tls.Conn); ok {
				i.Conn = secured.NetConn()
			}
			_, own := i.Conn.(fileSpy)
			r.note("%v", own)
		}}))
	}}}, plain, secure, h2)
}

func TestRegisteredProtocolsStillAnswer(t *testing.T) {
	t.Parallel()
	compare(t, []scenario{{"file", "200 stored; error", func(r *rig) {
		r.configure(func(s *http.Transport) {
			s.RegisterProtocol("file", http.NewFileTransportFS(fstest.MapFS{"page": {Data: []byte("stored")}}))
		})
		r.get("file:///page")
		r.get("gopher://a.test/")
	}}, {"http", "204; 200 untouched; 200 rewound; error", func(r *rig) {
		r.configure(func(s *http.Transport) {
			s.RegisterProtocol("http", roundTripperFunc(func(req *http.Request) (*http.Response, error) {
				switch req.URL.Path {
				case "/own":
					return &http.Response{StatusCode: http.StatusNoContent, Body: http.NoBody}, nil
				case "/peek":
					req.Body.Read(make([]byte, 1))
				}
				return nil, http.ErrSkipAltProtocol
			}))
		})
		url := r.serve(echo)
		r.get(url + "/own")
		r.do(r.request("POST", url, newSource(strings.NewReader("untouched"))))
		r.do(r.request("POST", url+"/peek", strings.NewReader("rewound")))
		r.do(r.request("POST", url+"/peek", newSource(strings.NewReader("spent"))))
	}}}, plain)
}

type roundTripperFunc func(*http.Request) (*http.Response, error)

func (f roundTripperFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

func TestDialTLSMayReturnAnyConnectionWithAState(t *testing.T) {
	t.Parallel()
	r := newRig(t, h2, 1)
	r.configure(func(s *http.Transport) {
		cfg := &tls.Config{RootCAs: s.TLSClientConfig.RootCAs, NextProtos: []string{"h2"}, ServerName: "127.0.0.1"}
		s.DialTLSContext = func(ctx context.Context, network, addr string) (net.Conn, error) {
			conn, err := ownDial(ctx, network, addr)
			return struct{ *tls.Conn }{tls.Client(conn, cfg)}, err
		}
	})
	resp, _ := r.get(r.serve(sayProtocol))
	r.note("%v", resp != nil && resp.TLS != nil)
	r.expect("200 HTTP/2.0; true")
}

func TestAConnectionIsNotReusedAfterARefusedCONNECT(t *testing.T) {
	t.Parallel()
	r := newRig(t, plain, 1)
	url := r.script(func(w *wire) { w.answerAll("HTTP/1.1 403 No\r\nContent-Length: 0\r\n\r\n") })
	r.do(r.request("CONNECT", url, nil))
	r.get(url)
	r.noteConnections()
	r.expect("403; 403; connections 2")
}

func TestAProxyThatHangsUpOnCONNECTIsAskedOnce(t *testing.T) {
	t.Parallel()
	compare(t, []scenario{{"after reading it", "error; connections 1", func(r *rig) {
		r.proxy = &url.URL{Scheme: "http", Host: r.listen(nil, func(w *wire) {
			w.header()
			w.Close()
		})}
		r.get("https://a.test")
		r.noteConnections()
	}}}, secure)
}

// A slowCloser is a request body that never ends, and takes a moment to close.
type slowCloser struct {
	closing chan struct{}
	closed  atomic.Bool
}

func (b *slowCloser) Read([]byte) (int, error) {
	<-b.closing
	return 0, os.ErrClosed
}

func (b *slowCloser) Close() error {
	close(b.closing)
	time.Sleep(time.Millisecond)
	b.closed.Store(true)
	return nil
}

func TestAFailedRequestsBodyIsClosedWhenItReturns(t *testing.T) {
	t.Parallel()
	r := newRig(t, plain, 1)
	target := "http://" + r.listen(nil, func(w *wire) {
		w.header()
		w.Close()
	})
	// The wait for Close is short, so a busy machine can miss it now and then.
	r.until("an error follows the body's Close", func() bool {
		body := &slowCloser{closing: make(chan struct{})}
		req := r.request("POST", target, body)
		req.ContentLength = 1
		start := time.Now()
		_, err := r.client.Do(req)
		if err == nil || !body.closed.Load() && time.Since(start) < 50*time.Millisecond {
			t.Fatal("the request returned at once with its body open:", err)
		}
		return body.closed.Load()
	})
}
