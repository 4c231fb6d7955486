package grpcpool_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/berth/berth/loop/grpcpool"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"
	"google.golang.org/grpc/stats"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"
)

// A trial is one run of a scenario, with a server of its own.
type trial struct {
	*testing.T
	ctx    context.Context
	server *server
	addr   string
	// connect takes all of a client's options, credentials too.
	connect func(target string, opts ...grpc.DialOption) grpc.ClientConnInterface
}

func (t trial) client(target string, opts ...grpc.DialOption) pb.TestServiceClient {
	return pb.NewTestServiceClient(t.connect(target, append(opts, plain)...))
}

// each makes a call of each kind, and returns their codes.
func (t trial) each(c pb.TestServiceClient, opts ...grpc.CallOption) (got []codes.Code) {
	for _, kind := range kinds {
		got = append(got, status.Code(kind(t.ctx, c, opts...)))
	}
	return got
}

// reach returns the address that served a call, and the call's authority.
func (t trial) reach(c pb.TestServiceClient) (addr, authority string) {
	reply, err := c.UnaryCall(t.ctx, &pb.SimpleRequest{})
	must(t.T, err)
	return reply.ServerId, reply.Hostname
}

// getPastAHungAddress says whether calls come to succeed several times in a row, with each policy.
func (t trial) getPastAHungAddress(callContext func() context.Context) string {
	settles := func(config string) bool {
		c, inARow := t.client(listed, grpc.WithResolvers(listingWith(config, silent(t.T), t.addr))), 0
		for calls := 0; calls < 40 && inARow < 4; calls++ {
			if inARow++; unary(callContext(), c) != nil {
				inARow = 0
			}
		}
		return inARow == 4
	}
	return fmt.Sprint(settles("{}"), settles(roundRobin))
}

func forAllMethods(settings string) string {
	return `{"methodConfig": [{"name": [{}], ` + settings + `}]}`
}

func retrying(code string) grpc.DialOption {
	return grpc.WithDefaultServiceConfig(forAllMethods(`"retryPolicy": {"maxAttempts": 3, "initialBackoff": "0.001s",
		"maxBackoff": "0.001s", "backoffMultiplier": 1, "retryableStatusCodes": ["` + code + `"]}`))
}

const (
	allOK          = "[OK OK OK OK]"
	allUnavailable = "[Unavailable Unavailable Unavailable Unavailable]"
	allTimedOut    = "[DeadlineExceeded DeadlineExceeded DeadlineExceeded DeadlineExceeded]"
	roundRobin     = `{"loadBalancingConfig": [{"unknown": {}}, {"round_robin": {}}]}`
)

var scenarios = []struct {
	name, want string
	run        func(t trial) any
}{
	{"calls share a connection", "[OK OK OK OK] 1", func(t trial) any {
		c := t.client(t.addr)
		return fmt.Sprint(t.each(c), t.server.accepted.Load())
	}},
	{"a credentials bundle", allOK, func(t trial) any {
		return t.each(pb.NewTestServiceClient(t.connect(t.addr, grpc.WithCredentialsBundle(insecure.NewBundle()))))
	}},
	{"default call options", "ResourceExhausted", func(t trial) any {
		return status.Code(unary(t.ctx, t.client(t.addr, grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(1)))))
	}},
	{"bad metadata", "Internal", func(t trial) any {
		return status.Code(kinds[3](metadata.AppendToOutgoingContext(t.ctx, "no spaces", ""), t.client(t.addr)))
	}},
	{"spellings of a target", "[true true true true true true true]", func(t trial) any {
		path := t.server.listenOn(t.T, "unix", filepath.Join(t.TempDir(), "a b"))
		var same []bool
		for target, want := range map[string]string{
			t.addr: t.addr, "dns:///" + t.addr: t.addr, "dns:/" + t.addr: t.addr, "DNS:///" + t.addr: t.addr, "passthrough:///" + t.addr: t.addr,
			"unix:" + path: "localhost", (&url.URL{Scheme: "unix", Path: path}).String(): "localhost",
		} {
			_, authority := t.reach(t.client(target))
			same = append(same, authority == want)
		}
		return same
	}},
	{"WithAuthority", "shop.test", func(t trial) any {
		_, authority := t.reach(t.client(t.addr, grpc.WithAuthority("shop.test")))
		return authority
	}},

	{"a refusing server", allUnavailable, func(t trial) any { return t.each(t.client(refusing(t.T))) }},
	{"a server that is not gRPC is left alone", "Unavailable true", func(t trial) any {
		addr, accepted := notGRPC(t.T)
		c := t.client(addr, backoffOf(time.Hour))
		for range 50 {
			t.each(c)
		}
		return fmt.Sprint(status.Code(unary(t.ctx, c)), accepted.Load() == 1)
	}},
	{"a call that crosses a GOAWAY", allOK, func(t trial) any {
		var got []codes.Code
		for _, kind := range kinds {
			got = append(got, status.Code(kind(t.ctx, t.client(newServer(t.T).turnDownFirstCall(t.T)))))
		}
		return got
	}},
	{"WaitForReady outlasts failed dials", allOK, func(t trial) any {
		var dials atomic.Int32
		return t.each(t.client(t.addr, backoffOf(time.Millisecond), grpc.WithContextDialer(func(ctx context.Context, addr string) (net.Conn, error) {
			if dials.Add(1) < 10 {
				return nil, errors.New("not yet")
			}
			return dialTCP(ctx, addr)
		})), grpc.WaitForReady(true))
	}},

	{"the service config's timeout covers the wait", allTimedOut, func(t trial) any {
		return t.each(t.client(silent(t.T), grpc.WithDefaultServiceConfig(forAllMethods(`"timeout": "0.02s"`))))
	}},
	{"the service config's waitForReady", allTimedOut, func(t trial) any {
		addr, _ := notGRPC(t.T)
		return t.each(t.client(addr, grpc.WithDefaultServiceConfig(forAllMethods(`"timeout": "0.05s", "waitForReady": true`))))
	}},
	{"the service config's retries", "Aborted 3", func(t trial) any {
		_, err := t.client(t.addr, retrying("ABORTED")).UnaryCall(t.ctx, &pb.SimpleRequest{ResponseStatus: &pb.EchoStatus{Code: int32(codes.Aborted)}})
		return fmt.Sprint(status.Code(err), t.server.calls.Load())
	}},
	{"retries and stats handlers cover a failed dial", "Unavailable 3", func(t trial) any {
		var attempts attemptCounter
		err := unary(t.ctx, t.client(refusing(t.T), retrying("UNAVAILABLE"), grpc.WithStatsHandler(&attempts)))
		return fmt.Sprint(status.Code(err), attempts.Load())
	}},

	{"a dialer that fails", allUnavailable, func(t trial) any {
		return t.each(t.client(t.addr, grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) {
			return nil, errors.New("the tunnel is down")
		})))
	}},
	{"MinConnectTimeout ends the wait for a dial that hangs", allUnavailable, func(t trial) any {
		params := grpc.ConnectParams{Backoff: backoff.Config{BaseDelay: brief, MaxDelay: brief}, MinConnectTimeout: brief}
		return t.each(t.client(t.addr, grpc.WithConnectParams(params), grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			<-ctx.Done()
			return nil, ctx.Err()
		})))
	}},
	{"what a dialer is asked for", "[memory 127.0.0.1:443 unix:///a/b unix:a/b unix:@a]", func(t trial) any {
		ln, asked := bufconn.Listen(1<<16), make(chan string, 10)
		go t.server.Serve(ln)
		var got []string
		for _, target := range []string{"passthrough:///memory", "127.0.0.1", "unix:/a/b", "unix:a/b", "unix-abstract:a"} {
			t.reach(t.client(target, grpc.WithContextDialer(func(ctx context.Context, addr string) (net.Conn, error) {
				asked <- addr
				return ln.DialContext(ctx)
			})))
			got = append(got, <-asked)
		}
		return got
	}},
	{"a proxy", "[OK OK OK OK] [OK OK OK OK] 2", func(t trial) any {
		before := proxy.tunnels.Load()
		byDNS, passed := t.each(t.client(behindProxy(t.addr))), t.each(t.client("passthrough:///"+behindProxy(t.addr)))
		return fmt.Sprint(byDNS, passed, proxy.tunnels.Load()-before)
	}},
	{"a proxy that refuses", "Unavailable true false", func(t trial) any {
		err := unary(t.ctx, t.client("other.test"))
		return fmt.Sprint(status.Code(err), strings.Contains(err.Error(), "403"), strings.Contains(err.Error(), "secret"))
	}},

	{"pick_first skips bad addresses and stays", "true true", func(t trial) any {
		c := t.client(listed, grpc.WithResolvers(listing(refusing(t.T), silent(t.T), t.addr)))
		first, _ := t.reach(c)
		second, _ := t.reach(c)
		return fmt.Sprint(first == t.addr, second == t.addr)
	}},
	{"calls with short deadlines get past a hung address", "true true", func(t trial) any {
		return t.getPastAHungAddress(func() context.Context { return within(t.T, 3*brief) })
	}},
	{"calls that are soon cancelled get past a hung address", "true true", func(t trial) any {
		return t.getPastAHungAddress(func() context.Context {
			ctx, cancel := context.WithCancel(t.ctx)
			time.AfterFunc(3*brief, cancel)
			return ctx
		})
	}},
	{"every address is bad", allUnavailable, func(t trial) any {
		return t.each(t.client(listed, grpc.WithResolvers(listing(refusing(t.T), refusing(t.T)))))
	}},
	{"no address", allUnavailable, func(t trial) any { return t.each(t.client(listed, grpc.WithResolvers(listing()))) }},
	{"a resolver's error", "Unavailable true", func(t trial) any {
		r := manual.NewBuilderWithScheme("list")
		r.BuildCallback = func(_ resolver.Target, client resolver.ClientConn, _ resolver.BuildOptions) {
			client.ReportError(errors.New("the registry is down"))
		}
		err := unary(t.ctx, t.client(listed, grpc.WithResolvers(r)))
		return fmt.Sprint(status.Code(err), strings.Contains(err.Error(), "the registry is down"))
	}},
	{"an address's server name", "shop.test", func(t trial) any {
		r := listing()
		r.InitialState(resolver.State{Addresses: []resolver.Address{{Addr: t.addr, ServerName: "shop.test"}}})
		_, authority := t.reach(t.client(listed, grpc.WithResolvers(r)))
		return authority
	}},
	{"new calls follow the resolver and a stream stays", "true <nil>", func(t trial) any {
		r, next := listing(t.addr), t.server.listen(t.T)
		c := t.client(listed, grpc.WithResolvers(r))
		stream, err := c.FullDuplexCall(t.ctx)
		must(t.T, err)
		r.UpdateState(stateOf(next))
		reached, _ := t.reach(c)
		return fmt.Sprint(reached == next, echo(stream))
	}},
	{"a waiting call follows the resolver", "<nil>", func(t trial) any {
		hung, accepted := serveRaw(t.T, func(net.Conn) { <-t.ctx.Done() })
		r, result := listing(hung), make(chan error)
		c := t.client(listed, grpc.WithResolvers(r))
		go func() { result <- unary(within(t.T, patience/3), c) }()
		eventually(t.T, "the call waits", func() bool { return accepted.Load() > 0 })
		r.UpdateState(stateOf(t.addr))
		return <-result
	}},
	{"round_robin spreads calls over the sound addresses", "true", func(t trial) any {
		other := t.server.listen(t.T)
		c := t.client(listed, backoffOf(time.Hour), grpc.WithResolvers(listingWith(roundRobin, t.addr, refusing(t.T), silent(t.T), other)))
		reached := map[string]int{}
		count := func() {
			addr, _ := t.reach(c)
			reached[addr]++
		}
		for reached[t.addr] < 4 || reached[other] < 4 {
			count()
		}
		clear(reached)
		for range 20 {
			count()
		}
		// The turn starts anew at random whenever another address changes its state.
		return min(reached[t.addr], reached[other]) >= 8
	}},
}

func TestScenariosEndAsTheyDoWithGRPCsOwnClient(t *testing.T) {
	clients := map[string]func(*testing.T, string, []grpc.DialOption) grpc.ClientConnInterface{
		"grpc": func(t *testing.T, target string, opts []grpc.DialOption) grpc.ClientConnInterface {
			client, err := grpc.NewClient(target, opts...)
			must(t, err)
			t.Cleanup(func() { client.Close() })
			return client
		},
		"grpcpool": func(t *testing.T, target string, opts []grpc.DialOption) grpc.ClientConnInterface {
			return grpcpool.New(startLoop(t, 20).Loop, opts...).Conn(target)
		},
	}
	for _, scenario := range scenarios {
		for name, connect := range clients {
			t.Run(scenario.name+"/"+name, func(t *testing.T) {
				s := newServer(t)
				run := trial{t, within(t, patience), s, s.listen(t), func(target string, opts ...grpc.DialOption) grpc.ClientConnInterface {
					return connect(t, target, opts)
				}}
				if got := fmt.Sprint(scenario.run(run)); got != scenario.want || run.ctx.Err() != nil {
					t.Errorf("got %s, want %s; the test's own context: %v", got, scenario.want, run.ctx.Err())
				}
			})
		}
	}
}

// An attemptCounter is a stats handler.
type attemptCounter struct{ atomic.Int32 }

func (c *attemptCounter) HandleRPC(_ context.Context, s stats.RPCStats) {
	if _, ok := s.(*stats.End); ok {
		c.Add(1)
	}
}

func (*attemptCounter) TagRPC(ctx context.Context, _ *stats.RPCTagInfo) context.Context   { return ctx }
func (*attemptCounter) TagConn(ctx context.Context, _ *stats.ConnTagInfo) context.Context { return ctx }
func (*attemptCounter) HandleConn(context.Context, stats.ConnStats)                       {}
