package httppool_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/berth/berth/loop/httppool"
)

//lint:file-ignore SA1019 Dial and DialTLS are among what is tested

func addrOf(url string) string {
	_, addr, _ := strings.Cut(url, "://")
	return addr
}

func sayProtocol(w http.ResponseWriter, req *http.Request) { io.WriteString(w, req.Proto) }

func protocols(set func(*http.Protocols, bool)) *http.Protocols {
	p := new(http.Protocols)
	set(p, true)
	return p
}

func (r *rig) noteTimeout(err error, about string) {
	r.note("timeout %v", os.IsTimeout(err) && strings.Contains(err.Error(), about))
}

type testKey struct{}

func (r *rig) getWithValue(target string) {
	req := plainGet(r, target)
	r.do(req.WithContext(context.WithValue(req.Context(), testKey{}, "value")))
}

func TestSettingsAgree(t *testing.T) {
	t.Parallel()
	compare(t, settingScenarios, plain, secure, h2)
}

var settingScenarios = []scenario{
	{"DisableCompression", "200 []", func(r *rig) {
		r.configure(func(s *http.Transport) { s.DisableCompression = true })
		r.get(r.serve(func(w http.ResponseWriter, req *http.Request) {
			w.Header().Set("Content-Encoding", "gzip")
			fmt.Fprint(w, req.Header["Accept-Encoding"])
		}))
	}},
	{"DisableKeepAlives", "200 true; 200 true; connections 2", func(r *rig) {
		r.configure(func(s *http.Transport) { s.DisableKeepAlives = true })
		url := r.serve(func(w http.ResponseWriter, req *http.Request) { fmt.Fprint(w, req.Close || req.ProtoMajor == 2) })
		r.get(url)
		r.get(url)
		r.noteConnections()
	}},
	{"MaxResponseHeaderBytes", "200; error", func(r *rig) {
		r.configure(func(s *http.Transport) { s.MaxResponseHeaderBytes = 2000 })
		url := r.serve(func(w http.ResponseWriter, req *http.Request) {
			w.Header().Set("Long", strings.Repeat(req.URL.RawQuery, 1000))
		})
		r.get(url + "?a")
		r.get(url + "?abcdef")
	}},
	{"ResponseHeaderTimeout", "error; timeout true", func(r *rig) {
		r.configure(func(s *http.Transport) { s.ResponseHeaderTimeout = 20 * time.Millisecond })
		url, _ := stall(r, "", func() {})
		_, err := r.get(url)
		r.noteTimeout(err, "awaiting response headers")
	}},
	{"ResponseHeaderTimeout follows an upload", "error; timeout true; uploaded true", func(r *rig) {
		r.configure(func(s *http.Transport) { s.ResponseHeaderTimeout = 10 * time.Millisecond })
		url, _ := stall(r, "", func() {})
		uploaded := make(chan bool, 1)
		_, err := r.do(r.request("POST", url, readerFunc(func([]byte) (int, error) {
			time.Sleep(50 * time.Millisecond)
			uploaded <- true
			return 0, io.EOF
		})))
		r.noteTimeout(err, "awaiting response headers")
		r.note("uploaded %v", len(uploaded) == 1)
	}},
	{"ExpectContinueTimeout of 0 does not wait", "200 body", func(r *rig) {
		r.configure(func(s *http.Transport) { s.ExpectContinueTimeout = 0 })
		began := make(chan struct{})
		body := io.MultiReader(readerFunc(func([]byte) (int, error) { offerClose(began); return 0, io.EOF }), strings.NewReader("body"))
		r.do(r.request("PUT", r.serve(func(w http.ResponseWriter, req *http.Request) {
			<-began
			echo(w, req)
		}), body, "Expect", "100-continue"))
	}},
	{"MaxConnsPerHost", "connections 1", func(r *rig) {
		r.configure(func(s *http.Transport) { s.MaxConnsPerHost = 1 })
		url := r.serve(hello)
		var callers sync.WaitGroup
		for range 8 {
			callers.Go(func() { io.ReadAll(r.start(plainGet(r, url)).Body) })
		}
		callers.Wait()
		r.noteConnections()
	}},
	{"IdleConnTimeout", "200 hello", func(r *rig) {
		r.configure(func(s *http.Transport) { s.IdleConnTimeout = 100 * time.Millisecond })
		url, closed := serveUntilClosed(r)
		r.get(url)
		r.await("the connection closes", closed)
	}},
	{"CloseIdleConnections", "200 hello", func(r *rig) {
		url, closed := serveUntilClosed(r)
		r.get(url)
		r.until("the connection closes", func() bool {
			r.client.CloseIdleConnections()
			select {
			case <-closed:
				return true
			default:
				return false
			}
		})
	}},
	{"DialContext", "tcp example.com:81 value; 200 hello; 200 hello", func(r *rig) {
		url := r.serve(hello)
		r.configure(func(s *http.Transport) {
			s.Dial = func(string, string) (net.Conn, error) { return nil, errOwn }
			s.DialContext = func(ctx context.Context, network, addr string) (net.Conn, error) {
				r.note("%s %s %v", network, addr, ctx.Value(testKey{}))
				return net.Dial(network, addrOf(url))
			}
		})
		target := strings.Replace(url, addrOf(url), "example.com:81", 1)
		r.getWithValue(target)
		r.get(target)
	}},
	{"a dial function's own error", "error; true", func(r *rig) {
		r.configure(func(s *http.Transport) { s.Dial = func(string, string) (net.Conn, error) { return nil, errOwn } })
		_, err := r.get(r.serve(hello))
		r.note("%v", errors.Unwrap(err) == errOwn)
	}},
	{"a dial function that returns nothing", "error; true", func(r *rig) {
		r.configure(func(s *http.Transport) { s.Dial = func(string, string) (net.Conn, error) { return nil, nil } })
		_, err := r.get(r.serve(hello))
		r.note("%v", strings.Contains(err.Error(), "(nil, nil)"))
	}},
}

func serveUntilClosed(r *rig) (url string, closed chan struct{}) {
	closed = make(chan struct{})
	return r.serve(hello, func(s *http.Server) {
		s.ConnState = func(_ net.Conn, state http.ConnState) {
			if state == http.StateClosed {
				offerClose(closed)
			}
		}
	}), closed
}

func protocolUnder(change func(*http.Transport)) func(*rig) {
	return func(r *rig) {
		r.configure(change)
		r.get(r.serve(sayProtocol))
	}
}

func TestProtocolSettingsAgree(t *testing.T) {
	t.Parallel()
	compare(t, []scenario{
		{"ForceAttemptHTTP2", "200 HTTP/2.0", protocolUnder(func(*http.Transport) {})},
		{"a TLS config alone", "200 HTTP/1.1", protocolUnder(func(s *http.Transport) { s.ForceAttemptHTTP2 = false })},
		{"an empty TLSNextProto", "200 HTTP/1.1", protocolUnder(func(s *http.Transport) {
			s.TLSNextProto = map[string]func(string, *tls.Conn) http.RoundTripper{}
		})},
		{"a transport that has been used", "200 HTTP/2.0", protocolUnder((*http.Transport).CloseIdleConnections)},
		{"only HTTP/1", "200 HTTP/1.1", protocolUnder(func(s *http.Transport) { s.Protocols = protocols((*http.Protocols).SetHTTP1) })},
		{"only HTTP/2", "200 HTTP/2.0", protocolUnder(func(s *http.Transport) {
			s.ForceAttemptHTTP2, s.Protocols = false, protocols((*http.Protocols).SetHTTP2)
		})},
	}, h2)
	compare(t, []scenario{
		{"HTTP/2 in the clear", "200 HTTP/2.0; 200 HTTP/2.0; connections 1", func(r *rig) {
			clear := protocols((*http.Protocols).SetUnencryptedHTTP2)
			r.configure(func(s *http.Transport) { s.Protocols = clear })
			url := r.serve(sayProtocol, func(s *http.Server) { s.Protocols = clear })
			r.get(url)
			r.get(url)
			r.noteConnections()
		}},
		{"a Unix socket", "200 hello", func(r *rig) {
			dir, err := os.MkdirTemp("", "http") // a test's own folder makes too long a path
			r.must(err)
			defer os.RemoveAll(dir)
			ln, err := net.Listen("unix", filepath.Join(dir, "s"))
			r.must(err)
			server := &httptest.Server{Listener: ln, Config: &http.Server{Handler: http.HandlerFunc(hello)}}
			server.Start()
			defer server.Close()
			r.configure(func(s *http.Transport) {
				s.Dial = func(string, string) (net.Conn, error) { return net.Dial("unix", ln.Addr().String()) }
			})
			r.get("http://daemon")
		}},
	}, plain)
}

// This is not in the table, because net/http's own transport sometimes hangs on it.
func TestStrictMaxConcurrentRequestsKeepsToOneConnection(t *testing.T) {
	t.Parallel()
	r := newRig(t, h2, 4)
	r.configure(func(s *http.Transport) { s.HTTP2 = &http.HTTP2Config{StrictMaxConcurrentRequests: true} })
	url := r.serve(func(w http.ResponseWriter, req *http.Request) {
		time.Sleep(5 * time.Millisecond)
		hello(w, req)
	}, limitStreams(1))
	r.get(url)
	r.getAtOnce(4, url)
	r.noteConnections()
	r.expect(strings.Repeat("200 hello; ", 5) + "connections 1")
}

func TestTLSSettingsAgree(t *testing.T) {
	t.Parallel()
	compare(t, []scenario{
		{"DialTLS", "200 true; 200 true; state true; connections 1", func(r *rig) {
			r.configure(func(s *http.Transport) {
				cfg := s.TLSClientConfig.Clone()
				cfg.NextProtos, s.TLSClientConfig = []string{"h2", "http/1.1"}, nil
				s.DialTLS = func(network, addr string) (net.Conn, error) { return tls.Dial(network, addr, cfg) }
			})
			url := r.serve(func(w http.ResponseWriter, req *http.Request) {
				fmt.Fprint(w, (req.ProtoMajor == 2) == (r.protocol == h2))
			})
			r.get(url)
			resp, _ := r.get(url)
			r.note("state %v", resp.TLS.HandshakeComplete)
			r.noteConnections()
		}},
		{"DialTLSContext leaves the handshake undone", "value; 200 hello", func(r *rig) {
			r.configure(func(s *http.Transport) {
				s.DialTLSContext = func(ctx context.Context, network, addr string) (net.Conn, error) {
					r.note("%v", ctx.Value(testKey{}))
					conn, err := net.Dial(network, addr)
					return tls.Client(conn, &tls.Config{InsecureSkipVerify: true}), err
				}
			})
			r.getWithValue(r.serve(hello))
		}},
		{"TLSHandshakeTimeout", "error; timeout true", func(r *rig) {
			r.configure(func(s *http.Transport) { s.TLSHandshakeTimeout = 20 * time.Millisecond })
			_, err := r.get("https://" + r.listen(nil, (*wire).awaitHangUp))
			r.noteTimeout(err, "TLS handshake")
		}},
	}, secure, h2)
}

func TestProxySettingsAgree(t *testing.T) {
	t.Parallel()
	through := func(answer string, change func(r *rig, s *http.Transport)) func(*rig) {
		return func(r *rig) {
			server := r.serve(hello)
			r.proxy = &url.URL{Scheme: "http", Host: r.listen(nil, func(w *wire) {
				r.note("%v", w.header().Header["Token"])
				w.say("HTTP/1.1 " + answer + "\r\n\r\n")
				splice(w, server)
			})}
			r.configure(func(s *http.Transport) { change(r, s) })
			r.getWithValue("https://example.com")
		}
	}
	compare(t, []scenario{
		{"ProxyConnectHeader", "[fixed]; 200 hello", through("200 OK", func(_ *rig, s *http.Transport) {
			s.ProxyConnectHeader = http.Header{"Token": {"fixed"}}
		})},
		{"GetProxyConnectHeader", "[example.com:443 value]; 200 hello", through("200 OK", func(_ *rig, s *http.Transport) {
			s.ProxyConnectHeader = http.Header{"Token": {"fixed"}}
			s.GetProxyConnectHeader = func(ctx context.Context, _ *url.URL, target string) (http.Header, error) {
				return http.Header{"Token": {target, ctx.Value(testKey{}).(string)}}, nil
			}
		})},
		{"OnProxyConnectResponse", "[]; CONNECT 200; error", through("200 OK", func(r *rig, s *http.Transport) {
			s.OnProxyConnectResponse = func(_ context.Context, _ *url.URL, req *http.Request, resp *http.Response) error {
				r.note("%s %d", req.Method, resp.StatusCode)
				return errOwn
			}
		})},
	}, secure)

	r := newRig(t, secure, 1)
	through("204 No Content", func(*rig, *http.Transport) {})(r)
	r.expect("[]; 200 hello")
}

func TestUnusableOptionsFailRequestsByName(t *testing.T) {
	t.Parallel()
	r := newRig(t, plain, 1)
	url := r.serve(hello)
	custom := map[string]func(string, *tls.Conn) http.RoundTripper{"h2": func(string, *tls.Conn) http.RoundTripper { return nil }}
	for name, option := range map[string]httppool.Option{
		"TLSNextProto": httppool.WithSettings(&http.Transport{TLSNextProto: custom}),
		"WithSettings": httppool.WithSettings(nil),
		"WithName":     httppool.WithName("two words"),
	} {
		r.client.Transport = httppool.NewTransport(r.loop, option)
		if _, err := r.get(url); err == nil || !strings.Contains(err.Error(), name) {
			t.Errorf("got %v, want an error about %s", err, name)
		}
		r.client.CloseIdleConnections()
	}
}

func TestSettingsAreReadOnceAndLaterOptionsOverrideThem(t *testing.T) {
	t.Parallel()
	r := newRig(t, h2, 1)
	_, trust := testTLS()
	settings := &http.Transport{
		TLSClientConfig: &tls.Config{}, ForceAttemptHTTP2: true,
		Proxy: func(*http.Request) (*url.URL, error) { return nil, errOwn },
	}
	r.client.Transport = httppool.NewTransport(r.loop, httppool.WithSettings(settings), httppool.WithTLS(trust), httppool.WithProxy(nil))
	settings.MaxResponseHeaderBytes = 1
	r.get(r.serve(sayProtocol))
	r.note("%v %v", settings.TLSClientConfig.NextProtos, settings.TLSNextProto == nil)
	r.expect("200 HTTP/2.0; [] true")
}

func TestConnectionsOfADialFunctionAreEvicted(t *testing.T) {
	t.Parallel()
	r := newRig(t, secure, 1)
	r.configure(func(s *http.Transport) { s.DialContext = ownDial })
	r.get(r.serve(hello))
	r.get(r.serve(hello))
	r.note("evicted %d", r.stats().EvictedDirect)
	r.expect("200 hello; 200 hello; evicted 1")
}

func TestTLSIsResumedUnlessThatWouldSkipACheck(t *testing.T) {
	t.Parallel()
	for want, changes := range map[string][]func(*tls.Config){
		"200 false; 200 false; 200 true; 200 true": {func(*tls.Config) {}},
		"200 false; 200 false; 200 false; 200 false": {
			func(cfg *tls.Config) { cfg.SessionTicketsDisabled = true },
			func(cfg *tls.Config) {
				cfg.VerifyPeerCertificate = func([][]byte, [][]*x509.Certificate) error { return nil }
			},
			func(cfg *tls.Config) {
				cfg.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &tls.Certificate{}, nil }
			},
		},
	} {
		for _, change := range changes {
			r := newRig(t, secure, 1)
			r.configure(func(s *http.Transport) { change(s.TLSClientConfig) })
			resumed := func(w http.ResponseWriter, req *http.Request) { fmt.Fprint(w, req.TLS.DidResume) }
			// The two servers have one host name, and evict each other.
			a, b := r.serve(resumed), r.serve(resumed)
			for _, url := range []string{a, b, a, b} {
				r.get(url)
			}
			r.expect(want)
		}
	}
}
