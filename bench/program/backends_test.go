package program

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/berth/berth/bench/servers"
)

const password = "not-a-secret"

// backends are the servers that the program calls.
type backends struct {
	postgres, redis, mongo *servers.Server
	// web echoes a body, or streams lines from /stream.
	web, grpc string
	// These take a request and never answer it. mute does not even speak.
	hungWeb        []string
	hungGRPC, mute string
}

func startBackends(t *testing.T) *backends {
	b := &backends{
		postgres: servers.ForTest(t, func() (*servers.Server, error) {
			// Without the check, the queries of callers that have left would sleep on.
			return servers.Postgres(password, "client_connection_check_interval=200")
		}),
		redis: servers.ForTest(t, func() (*servers.Server, error) { return servers.Redis(password, false) }),
		mongo: servers.ForTest(t, func() (*servers.Server, error) { return servers.Mongo(false) }),
		web:   serveHTTP(t, echoOrStream),
		grpc:  serveGRPC(t),
		hungGRPC: serveGRPC(t, grpc.MaxConcurrentStreams(2),
			grpc.UnaryInterceptor(func(ctx context.Context, _ any, _ *grpc.UnaryServerInfo, _ grpc.UnaryHandler) (any, error) {
				<-ctx.Done()
				return nil, ctx.Err()
			})),
		mute: listen(t).Addr().String(),
	}
	for range 2 {
		b.hungWeb = append(b.hungWeb, serveHTTP(t, func(_ http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			<-r.Context().Done()
		}))
	}
	return b
}

func (b *backends) postgresURL() string {
	return fmt.Sprintf("postgres://postgres:%s@%s/postgres?sslmode=disable", password, b.postgres.Addr())
}

func echoOrStream(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path != "/stream" {
		body, _ := io.ReadAll(r.Body)
		_, _ = w.Write(body)
		return
	}
	for n := 0; r.Context().Err() == nil; n++ {
		fmt.Fprintln(w, n)
		_ = http.NewResponseController(w).Flush()
		time.Sleep(pace)
	}
}

func serveHTTP(t *testing.T, h http.HandlerFunc) string {
	s := httptest.NewServer(h)
	t.Cleanup(s.Close)
	return s.URL
}

func serveGRPC(t *testing.T, opts ...grpc.ServerOption) string {
	ln, s := listen(t), grpc.NewServer(opts...)
	grpc_health_v1.RegisterHealthServer(s, health.NewServer())
	go s.Serve(ln)
	t.Cleanup(s.Stop)
	return ln.Addr().String()
}

func listen(t *testing.T) net.Listener {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	t.Cleanup(func() { ln.Close() })
	return ln
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
