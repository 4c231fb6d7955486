package httppool_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/berth/berth/loop/httppool"
)

// splice joins w to the test's own server, whatever the client asked for.
func splice(w *wire, server string) {
	_, addr, _ := strings.Cut(server, "://")
	conn, err := net.Dial("tcp", addr)
	if err != nil {
		return
	}
	go func() {
		io.Copy(conn, w.in)
		conn.Close()
	}()
	io.Copy(w, conn)
}

// useProxy starts an HTTP proxy that notes what it is asked. It answers plain
// requests itself, and leads every tunnel to server.
func (r *rig) useProxy(scheme, server string) {
	var cfg *tls.Config
	if scheme == secure {
		cfg, _ = testTLS()
	}
	r.proxy = &url.URL{Scheme: scheme, User: url.UserPassword("me", "secret"), Host: r.listen(cfg, func(w *wire) {
		for req := w.header(); req != nil; req = w.header() {
			r.note("%s %s %s", req.Method, req.RequestURI, req.Header.Get("Proxy-Authorization"))
			switch {
			case req.Method != "CONNECT":
				w.say(ok("forwarded"))
			case server == "":
				w.say("HTTP/1.1 407 Proxy Authentication Required\r\n\r\n")
			default:
				w.say("HTTP/1.1 200 OK\r\n\r\n")
				splice(w, server)
				return
			}
		}
	})}
}

// useSOCKS starts a SOCKS 5 proxy that leads every connection to server.
func (r *rig) useSOCKS(user *url.Userinfo, server string) {
	r.proxy = &url.URL{Scheme: "socks5", User: user, Host: r.listen(nil, func(w *wire) {
		take := func(n byte) []byte {
			b := make([]byte, n)
			io.ReadFull(w.in, b)
			return b
		}
		counted := func() string { return string(take(take(1)[0])) }
		take(1)
		if !strings.Contains(counted(), "\x02") {
			w.say("\x05\x00")
		} else {
			w.say("\x05\x02")
			if take(1); counted()+":"+counted() != "me:secret" {
				w.say("\x01\x01")
				return
			}
			w.say("\x01\x00")
		}
		var host string
		if kind := take(4)[3]; kind == 3 {
			host = counted()
		} else {
			host = net.IP(take(kind * 4)).String()
		}
		port := take(2)
		r.note("%s %d", host, int(port[0])<<8|int(port[1]))
		if server == "" {
			w.say("\x05\x02\x00\x01\x00\x00\x00\x00\x00\x00")
			return
		}
		w.say("\x05\x00\x00\x03\x05bound\x00\x01")
		splice(w, server)
	})}
}

const login = " Basic bWU6c2VjcmV0"

func TestProxiesAgree(t *testing.T) {
	t.Parallel()
	compare(t, []scenario{
		{"forwarding", "GET http://a.test/1" + login + "; 200 forwarded; GET http://b.test:81/2" + login + "; 200 forwarded; connections 1", func(r *rig) {
			r.useProxy(r.protocol, "")
			r.get("http://a.test/1")
			r.get("http://b.test:81/2")
			r.noteConnections()
		}},
		{"a refused tunnel", "CONNECT example.com:443" + login + "; error; true", func(r *rig) {
			r.useProxy(r.protocol, "")
			_, err := r.get("https://example.com")
			r.note("%v", strings.Contains(err.Error(), "Proxy Authentication Required"))
		}},
		{"an international name", "CONNECT xn--bcher-kva.test:443" + login + "; error", func(r *rig) {
			r.useProxy(r.protocol, "")
			r.get("https://Bücher.test")
		}},
	}, plain, secure)

	tunnel := func(scheme string) func(*rig) {
		return func(r *rig) {
			r.useProxy(scheme, r.serve(func(w http.ResponseWriter, req *http.Request) {
				fmt.Fprint(w, req.TLS.ServerName, req.Header["Proxy-Authorization"], (req.ProtoMajor == 2) == (r.protocol == h2))
			}))
			r.get("https://example.com")
			r.get("https://example.com")
		}
	}
	const tunnelled = "CONNECT example.com:443" + login + "; 200 example.com[] true; 200 example.com[] true"
	compare(t, []scenario{
		{"a tunnel", tunnelled, tunnel(plain)},
		{"a tunnel inside TLS", tunnelled, tunnel(secure)},
		{"SOCKS with a login", "example.com 443; 200 hello; 200 hello", func(r *rig) {
			r.useSOCKS(url.UserPassword("me", "secret"), r.serve(hello))
			r.get("https://example.com")
			r.get("https://example.com")
		}},
	}, secure, h2)

	compare(t, []scenario{
		{"SOCKS to addresses", "127.0.0.1 81; 200 hello; ::1 80; 200 hello", func(r *rig) {
			r.useSOCKS(nil, r.serve(hello))
			r.get("http://127.0.0.1:81")
			r.get("http://[::1]")
		}},
		{"SOCKS refuses the login", "error; connections 1", func(r *rig) {
			r.useSOCKS(url.UserPassword("me", "wrong"), "")
			r.get("http://a.test")
			r.noteConnections()
		}},
		{"SOCKS refuses to connect", "a.test 80; error", func(r *rig) {
			r.useSOCKS(nil, "")
			r.get("http://a.test")
		}},
		{"cancelled in CONNECT", "error; cancelled true", func(r *rig) {
			ctx, cancel := context.WithCancel(r.Context())
			r.proxy = &url.URL{Scheme: "http", Host: r.listen(nil, func(w *wire) {
				w.header()
				cancel()
				w.awaitHangUp()
			})}
			_, err := r.do(plainGet(r, "https://example.com").WithContext(ctx))
			r.noteCancelled(err)
		}},
	}, plain)
}

func TestProxyLoginsShareNoTunnelAndStayOutOfErrors(t *testing.T) {
	t.Parallel()
	r := newRig(t, secure, 4)
	r.useProxy(plain, r.serve(hello))
	r.get("https://example.com")
	r.proxy.User = url.UserPassword("me", "other")
	r.get("https://example.com")
	r.useProxy(plain, "")
	if _, err := r.get("https://example.com"); strings.Contains(err.Error(), "secret") {
		t.Error("the password shows in:", err)
	}
	const connect = "CONNECT example.com:443"
	r.expect(connect + login + "; 200 hello; " + connect + " Basic bWU6b3RoZXI=; 200 hello; " + connect + login + "; error")
}

// net/http reads the environment once, so the client runs in a process of its own.
func TestTheProxyComesFromTheEnvironment(t *testing.T) {
	t.Parallel()
	r := newRig(t, plain, 1)
	if os.Getenv("HTTPPOOL_CHILD") != "" {
		r.client.Transport = httppool.NewTransport(r.loop)
		r.get("http://a.test/")
		r.expect("200 forwarded")
		return
	}
	r.useProxy(plain, "")
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = []string{"HTTPPOOL_CHILD=1", "HTTP_PROXY=" + r.proxy.String(), "GORACE=atexit_sleep_ms=0"}
	if out, err := child.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	r.expect("GET http://a.test/" + login)
}
