package grpcpool_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"
)

// The environment is read once, so all tests have one proxy. Loopback addresses skip it.
func TestMain(m *testing.M) {
	server := httptest.NewServer(&proxy)
	defer server.Close()
	os.Setenv("HTTPS_PROXY", "http://me:secret@"+server.Listener.Addr().String())
	os.Unsetenv("NO_PROXY")
	os.Unsetenv("no_proxy")
	m.Run()
}

var proxy connectProxy

// A connectProxy takes backend.test for this host, and refuses any other.
type connectProxy struct{ tunnels atomic.Int64 }

func behindProxy(addr string) string { return strings.Replace(addr, "127.0.0.1", "backend.test", 1) }

func (p *connectProxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	port, known := strings.CutPrefix(r.Host, "backend.test:")
	if !known || r.Header.Get("Proxy-Authorization") != "Basic bWU6c2VjcmV0" {
		w.WriteHeader(http.StatusForbidden)
		return
	}
	server, err := net.Dial("tcp", "127.0.0.1:"+port)
	if err != nil {
		w.WriteHeader(http.StatusBadGateway)
		return
	}
	client, _, _ := http.NewResponseController(w).Hijack()
	defer client.Close()
	p.tunnels.Add(1)
	io.WriteString(client, "HTTP/1.1 200 OK\r\n\r\n")
	go func() {
		io.Copy(server, client)
		server.Close()
	}()
	io.Copy(client, server)
}

func dialTCP(ctx context.Context, addr string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "tcp", addr)
}

func backoffOf(d time.Duration) grpc.DialOption {
	return grpc.WithConnectParams(grpc.ConnectParams{Backoff: backoff.Config{BaseDelay: d, MaxDelay: d, Multiplier: 1}, MinConnectTimeout: patience})
}

// listed is the target of the resolvers from listing. Its name skips the proxy.
const listed = "list:///localhost"

func listing(addrs ...string) *manual.Resolver {
	r := manual.NewBuilderWithScheme("list")
	r.InitialState(stateOf(addrs...))
	return r
}

// listingWith gives a service config too.
func listingWith(config string, addrs ...string) *manual.Resolver {
	r := manual.NewBuilderWithScheme("list")
	r.BuildCallback = func(_ resolver.Target, client resolver.ClientConn, _ resolver.BuildOptions) {
		state := stateOf(addrs...)
		state.ServiceConfig = client.ParseServiceConfig(config)
		client.UpdateState(state)
	}
	return r
}

func stateOf(addrs ...string) (state resolver.State) {
	for _, addr := range addrs {
		state.Addresses = append(state.Addresses, resolver.Address{Addr: addr})
	}
	return state
}

// serveRaw runs handle on each connection, which it then closes.
func serveRaw(t *testing.T, handle func(net.Conn)) (addr string, accepted *atomic.Int64) {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { ln.Close() })
	accepted = new(atomic.Int64)
	go func() {
		for counted := (countingListener{ln, accepted}); ; {
			conn, err := counted.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				handle(conn)
			}()
		}
	}()
	return ln.Addr().String(), accepted
}

func notGRPC(t *testing.T) (addr string, accepted *atomic.Int64) {
	return serveRaw(t, func(conn net.Conn) {
		conn.Read(make([]byte, 256))
		io.WriteString(conn, "HTTP/1.1 400 Bad Request\r\n\r\n")
	})
}

func silent(t *testing.T) string {
	addr, _ := serveRaw(t, func(conn net.Conn) { io.Copy(io.Discard, conn) })
	return addr
}

// refusing returns an address with no listener. Its port stays taken, by the near end of a connection.
func refusing(t *testing.T) string {
	conn, err := net.Dial("tcp", silent(t))
	must(t, err)
	t.Cleanup(func() { conn.Close() })
	return conn.LocalAddr().String()
}
