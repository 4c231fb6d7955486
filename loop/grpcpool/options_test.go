package grpcpool_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/berth/berth/loop"
	"github.com/berth/berth/loop/grpcpool"
	"google.golang.org/grpc"
	"google.golang.org/grpc/balancer/leastrequest"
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

func TestWhatCannotBeHonouredFailsByName(t *testing.T) {
	l, addr := startLoop(t, 5), newServer(t).listen(t)
	config := grpc.WithDefaultServiceConfig
	refuse := func(c pb.TestServiceClient, code codes.Code, want string) {
		t.Helper()
		for _, kind := range kinds {
			err := kind(within(t, patience), c)
			if status.Code(err) != code || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
				t.Errorf("got %v, want %v with %q", err, code, want)
			}
		}
	}
	for _, target := range []string{"", "dns:///", "xds:///shop", "https://me:secret@" + addr, "me:secret@" + addr} {
		refuse(l.client(target), codes.InvalidArgument, "not host:port")
	}
	refuse(l.client("me:secret@%"), codes.InvalidArgument, "invalid URL escape")
	refuse(pb.NewTestServiceClient(grpcpool.New(l.Loop).Conn(addr)), codes.InvalidArgument, "no transport security")
	refuse(pb.NewTestServiceClient(grpcpool.New(nil, plain).Conn(addr)), codes.InvalidArgument, "no loop")
	refuse(l.client(addr, config(leastRequest)), codes.InvalidArgument, leastrequest.Name)
	refuse(l.client(addr, config(`{"loadBalancingPolicy": "round_robin", "healthCheckConfig": {}}`)), codes.InvalidArgument, "healthCheckConfig")
	refuse(l.client(listed, grpc.WithResolvers(listingWith(leastRequest, addr))), codes.Unavailable, leastrequest.Name)

	must(t, l.SetPeer(t.Context(), "grpc://"+addr, loop.PeerConfig{Contact: &loop.Contact{Addrs: []string{addr}, LocalAddr: "127.0.0.1:0"}}))
	refuse(l.client(addr, grpc.WithContextDialer(dialTCP)), codes.Unavailable, "WithContextDialer cannot be used with a peer whose settings")
}

const leastRequest = `{"loadBalancingConfig": [{"` + leastrequest.Name + `": {}}]}`

func TestGuardSeesEveryWayOfDialling(t *testing.T) {
	s := newServer(t)
	addr, refusal := s.listen(t), errors.New("the guard says no")
	l := startLoop(t, 5, loop.WithControl(func(context.Context, string, string, syscall.RawConn) error { return refusal }))
	for way, c := range map[string]pb.TestServiceClient{
		"direct":   l.client(addr),
		"dialer":   l.client(addr, grpc.WithContextDialer(dialTCP)),
		"resolver": l.client(listed, grpc.WithResolvers(listing(addr))),
		"proxy":    l.client(behindProxy(addr)),
	} {
		if err := unary(within(t, patience), c); !errors.Is(err, refusal) {
			t.Errorf("%s: got %v", way, err)
		}
	}
	if s.calls.Load() != 0 {
		t.Errorf("the server had %d calls", s.calls.Load())
	}
}

func TestLoopLooksUpANameThatSkipsTheProxy(t *testing.T) {
	l := startLoop(t, 1, loop.WithLookup(func(context.Context, string, string) ([]netip.Addr, error) {
		return []netip.Addr{netip.MustParseAddr("127.0.0.1")}, nil
	}))
	before := proxy.tunnels.Load()
	must(t, unary(within(t, patience), l.client(behindProxy(newServer(t).listen(t)), grpc.WithNoProxy())))
	if proxy.tunnels.Load() != before {
		t.Error("the call went through the proxy")
	}
}

func TestIdleTimeoutClosesTheConnection(t *testing.T) {
	l := startLoop(t, 1)
	must(t, unary(within(t, patience), l.client(newServer(t).listen(t), grpc.WithIdleTimeout(brief))))
	eventually(t, "the connection has closed", func() bool { return l.stats(t).Open == 0 })
}
