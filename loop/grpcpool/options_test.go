package grpcpool_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/berth/berth/loop/grpcpool"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
)

func TestTLS(t *testing.T) {
	donor := httptest.NewTLSServer(nil)
	donor.Close()
	roots := x509.NewCertPool()
	roots.AddCert(donor.Certificate())
	l, s := startLoop(t, 5), newServer(t, grpc.Creds(credentials.NewServerTLSFromCert(&donor.TLS.Certificates[0])))
	addr := s.listen(t)
	trusting := func(roots *x509.CertPool) pb.TestServiceClient {
		return l.client(addr, grpc.WithTransportCredentials(credentials.NewTLS(&tls.Config{RootCAs: roots})))
	}

	var server peer.Peer
	must(t, unary(within(t, patience), trusting(roots), grpc.Peer(&server)))
	if _, ok := server.AuthInfo.(credentials.TLSInfo); !ok || server.Addr.String() != addr {
		t.Errorf("the call went to %v", server)
	}
	// Another pool does not inherit that connection.
	err := unary(within(t, patience), trusting(x509.NewCertPool()))
	if wantCode(t, err, codes.Unavailable); !strings.Contains(err.Error(), "unknown authority") || s.accepted.Load() != 2 {
		t.Errorf("got %v after %d connections", err, s.accepted.Load())
	}
	l.stop()
	eventually(t, "the clients' goroutines have ended", func() bool { return clientGoroutines() == 0 })
}

func TestInterceptorsRunOnceAndSeeFailedCheckouts(t *testing.T) {
	l, s := startLoop(t, 1), newServer(t)
	addr := s.listen(t)
	var seen []string
	see := func(name string, cc *grpc.ClientConn, err error) {
		if seen = append(seen, name+" "+status.Code(err).String()); cc.Target() != addr {
			t.Errorf("the target is %q", cc.Target())
		}
	}
	named := func(name string) grpc.UnaryClientInterceptor {
		return func(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, next grpc.UnaryInvoker, opts ...grpc.CallOption) error {
			err := next(metadata.AppendToOutgoingContext(ctx, "echo", name), method, req, reply, cc, opts...)
			see(name, cc, err)
			return err
		}
	}
	c := l.client(addr, grpc.WithChainUnaryInterceptor(named("inner")), grpc.WithUnaryInterceptor(named("outer")),
		grpc.WithStreamInterceptor(func(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, next grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
			stream, err := next(ctx, desc, cc, method, opts...)
			see("stream", cc, err)
			return stream, err
		}))
	var trailer metadata.MD
	must(t, unary(within(t, patience), c, grpc.Trailer(&trailer)))
	must(t, kinds[1](within(t, patience), c))
	s.Stop()
	eventually(t, "the connection is gone", func() bool { return l.stats(t).Open == 0 })
	unary(within(t, patience), c)
	want := []string{"inner OK", "outer OK", "stream OK", "inner Unavailable", "outer Unavailable"}
	if !slices.Equal(seen, want) || !slices.Equal(trailer["echo"], []string{"outer", "inner"}) {
		t.Errorf("saw %q and the trailer %v", seen, trailer)
	}
}

func TestStatusAndDeadlineLeaveTheConnection(t *testing.T) {
	s := newServer(t)
	c := startLoop(t, 1).client(s.listen(t))
	for _, code := range []codes.Code{codes.NotFound, codes.Unavailable} {
		_, err := c.UnaryCall(within(t, patience), &pb.SimpleRequest{ResponseStatus: &pb.EchoStatus{Code: int32(code), Message: "why"}}, grpc.WaitForReady(true))
		if wantCode(t, err, code); status.Convert(err).Message() != "why" {
			t.Errorf("got %v", err)
		}
	}
	_, err := c.EmptyCall(within(t, brief), &pb.Empty{})
	wantCode(t, err, codes.DeadlineExceeded)
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	wantCode(t, unary(cancelled, c), codes.Canceled)
	must(t, unary(within(t, patience), c))
	if s.accepted.Load() != 1 || s.calls.Load() != 3 {
		t.Errorf("the server had %d calls on %d connections", s.calls.Load(), s.accepted.Load())
	}
}

func TestServiceConfigAndDefaultCallOptions(t *testing.T) {
	l, s := startLoop(t, 2), newServer(t)
	addr := s.listen(t)
	retrying := l.client(addr, grpc.WithDefaultServiceConfig(`{"methodConfig": [{"name": [{}], "retryPolicy": {"maxAttempts": 3,
		"initialBackoff": "0.001s", "maxBackoff": "0.001s", "backoffMultiplier": 1, "retryableStatusCodes": ["ABORTED"]}}]}`))
	_, err := retrying.UnaryCall(within(t, patience), &pb.SimpleRequest{ResponseStatus: &pb.EchoStatus{Code: int32(codes.Aborted)}})
	if wantCode(t, err, codes.Aborted); s.calls.Load() != 3 {
		t.Errorf("the server had %d calls", s.calls.Load())
	}
	limited := l.client(addr, grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(1)))
	wantCode(t, unary(within(t, patience), limited), codes.ResourceExhausted)
}

func TestOnFinishRunsOnce(t *testing.T) {
	l := startLoop(t, 1)
	c := l.client(newServer(t).listen(t))
	for _, want := range []codes.Code{codes.OK, codes.Canceled} {
		for i, kind := range kinds {
			var calls atomic.Int32
			wantCode(t, kind(within(t, patience), c, grpc.OnFinish(func(error) { calls.Add(1) })), want)
			if calls.Load() != 1 {
				t.Errorf("kind %d, %v: it ran %d times", i, want, calls.Load())
			}
		}
		l.stop()
	}
}

func TestTargets(t *testing.T) {
	l, s := startLoop(t, 5), newServer(t)
	addr, path := s.listen(t), s.listenOn(t, "unix", filepath.Join(t.TempDir(), "s"))
	for target, authority := range map[string]string{
		addr: addr, "dns:///" + addr: addr, "passthrough:///" + addr: addr, "unix:" + path: "localhost", "unix://" + path: "localhost",
	} {
		if reply, err := l.client(target).UnaryCall(within(t, patience), &pb.SimpleRequest{}); reply.GetHostname() != authority {
			t.Errorf("%s: got %v, %v", target, reply, err)
		}
	}
	for _, target := range []string{"", "unix:", "dns:///", "xds:///shop", "dns://127.0.0.1/" + addr, "https://me:secret@" + addr, "me:secret@" + addr} {
		for _, kind := range kinds {
			err := kind(t.Context(), l.client(target))
			if wantCode(t, err, codes.InvalidArgument); strings.Contains(err.Error(), "secret") {
				t.Errorf("%v shows the password", err)
			}
		}
	}
	for want, p := range map[string]*grpcpool.Pool{"no transport security": grpcpool.New(l.Loop), "no loop": grpcpool.New(nil, plain)} {
		if err := unary(t.Context(), pb.NewTestServiceClient(p.Conn(addr))); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
