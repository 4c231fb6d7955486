package grpcpool_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/berth/berth/loop"
	"github.com/berth/berth/loop/grpcpool"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/status"
)

// clientGoroutines counts those of grpc-go's client side.
func clientGoroutines() (n int) {
	stacks := make([]byte, 64<<20)
	for stack := range strings.SplitSeq(string(stacks[:runtime.Stack(stacks, true)]), "\n\n") {
		for _, mark := range []string{"http2Client", "NewHTTP2Client", "CallbackSerializer", "addrConn", "PubSub", "newClientStream", "loop/grpcpool."} {
			if strings.Contains(stack, mark) {
				n++
				break
			}
		}
	}
	return n
}

func TestThousandBackEndsOnAHundredSlots(t *testing.T) {
	const backEnds, slots, callers = 1000, 100, 150
	l, s := startLoop(t, slots), newServer(t)
	p := grpcpool.New(l.Loop, plain)
	work := make(chan string)
	var wg sync.WaitGroup
	for caller := range callers {
		wg.Go(func() {
			for addr := range work {
				ctx, c := within(t, patience), pb.NewTestServiceClient(p.Conn(addr))
				if reply, err := c.UnaryCall(ctx, &pb.SimpleRequest{}); reply.GetServerId() != addr {
					t.Errorf("a call to %s got %v, %v", addr, reply, err)
				}
				wantCode(t, kinds[caller%len(kinds)](ctx, c), codes.OK)
			}
		})
	}
	for range backEnds {
		work <- s.listen(t)
	}
	close(work)
	wg.Wait()
	eventually(t, "all leases have ended", func() bool { return l.stats(t).Leased == 0 })
	if stats := l.stats(t); stats.PeakOpen > slots || uint64(s.accepted.Load()) > stats.Dials {
		t.Errorf("the server accepted %d connections; the loop has %+v", s.accepted.Load(), stats)
	}
	l.stop()
	eventually(t, "the clients' goroutines have ended", func() bool { return clientGoroutines() == 0 })
}

func TestCallsShareAConnectionThatOutlastsThem(t *testing.T) {
	l, s := startLoop(t, 1), newServer(t)
	busy, other := l.client(s.listen(t)), l.client(s.listen(t))
	ctx, cancel := context.WithCancel(within(t, patience))
	defer cancel()
	var streams []pb.TestService_FullDuplexCallClient
	for range 200 {
		stream, err := busy.FullDuplexCall(ctx)
		must(t, err)
		streams = append(streams, stream)
	}
	err := unary(within(t, brief), other)
	wantCode(t, err, codes.DeadlineExceeded)
	if _, ok := errors.AsType[*loop.CheckoutError](err); !ok {
		t.Errorf("%v is no CheckoutError", err)
	}
	for _, stream := range streams {
		must(t, echo(stream))
	}
	if n := s.accepted.Load(); n != 1 {
		t.Errorf("the server accepted %d connections", n)
	}
	cancel() // and the streams are never read again
	must(t, unary(within(t, patience), other))
}

func TestServerThatKeepsSayingGoAwayFailsNoCall(t *testing.T) {
	l := startLoop(t, 20)
	s := newServer(t, grpc.KeepaliveParams(keepalive.ServerParameters{MaxConnectionAge: 100 * time.Millisecond}))
	c := l.client(s.listen(t))
	long, err := c.FullDuplexCall(within(t, patience))
	must(t, err)
	must(t, echo(long))
	var wg sync.WaitGroup
	for _, kind := range kinds {
		wg.Go(func() {
			for ctx := within(t, patience); s.accepted.Load() < 15 && !t.Failed(); {
				wantCode(t, kind(ctx, c), codes.OK)
			}
		})
	}
	wg.Wait()
	must(t, echo(long))
	if dials := l.stats(t).Dials; uint64(s.accepted.Load()) > dials {
		t.Errorf("the server accepted %d connections, of which the loop made %d", s.accepted.Load(), dials)
	}
}

func TestServerRestart(t *testing.T) {
	l, s := startLoop(t, 1), newServer(t)
	addr := s.listen(t)
	c := l.client(addr, backoffOf(brief))
	must(t, unary(within(t, patience), c))
	s.Stop()
	eventually(t, "the slot is free", func() bool { return l.stats(t).Open == 0 })
	wantCode(t, unary(within(t, patience), c), codes.Unavailable)
	wantCode(t, unary(within(t, brief), c, grpc.WaitForReady(true)), codes.DeadlineExceeded)

	failures, result := l.stats(t).CheckoutFailures, make(chan error)
	go func() { result <- unary(within(t, patience), c, grpc.WaitForReady(true)) }()
	eventually(t, "a checkout has failed", func() bool { return l.stats(t).CheckoutFailures > failures })
	newServer(t).listenOn(t, "tcp", addr)
	must(t, <-result)
}

func TestStoppedLoopEndsCalls(t *testing.T) {
	l := startLoop(t, 1)
	c := l.client(newServer(t).listen(t))
	stream, err := c.FullDuplexCall(within(t, patience))
	must(t, err)
	l.stop()
	if echo(stream) == nil {
		t.Error("the stream outlived the loop")
	}
	wantCode(t, unary(t.Context(), c, grpc.WaitForReady(true)), codes.Canceled)
	eventually(t, "the client's goroutines have ended", func() bool { return clientGoroutines() == 0 })
}

func TestBurstOfFirstCallsMakesFewConnections(t *testing.T) {
	s := newServer(t)
	c := startLoop(t, 10).client(s.listen(t))
	var wg sync.WaitGroup
	for range 50 {
		wg.Go(func() { wantCode(t, unary(within(t, patience), c), codes.OK) })
	}
	if wg.Wait(); s.accepted.Load() > 2 { // a peer starts with two dials at a time
		t.Errorf("the server accepted %d connections", s.accepted.Load())
	}
}

func TestSettingsOfThePlainNameApply(t *testing.T) {
	const target, name = "127.0.0.1:1", "grpc://127.0.0.1:1"
	l := startLoop(t, 2)
	must(t, l.SetPeer(t.Context(), name, loop.PeerConfig{Addrs: []string{newServer(t).turnDownFirstCall(t)}}))
	c := l.client(target)
	must(t, kinds[3](within(t, patience), c))
	must(t, l.Clear(t.Context(), name, loop.ClearOptions{Pause: true}))
	if err := unary(within(t, patience), c); !errors.Is(err, loop.ErrPaused) {
		t.Errorf("got %v", err)
	}
}

func TestCallsBeyondTheStreamLimitGetMoreConnections(t *testing.T) {
	for _, limit := range []int{1, 4} {
		l, s := startLoop(t, 20), newServer(t, grpc.MaxConcurrentStreams(uint32(limit)))
		c := l.client(s.listen(t))
		var wg sync.WaitGroup
		for range 12 {
			wg.Go(func() {
				stream, err := c.FullDuplexCall(within(t, patience))
				if err == nil {
					err = echo(stream)
				}
				wantCode(t, err, codes.OK)
			})
		}
		if wg.Wait(); l.stats(t).Open < 12/limit {
			t.Errorf("limit %d: %+v", limit, l.stats(t))
		}
	}
}

func TestCallAtTheStreamLimitWaitsIfTheServerTakesNoMoreConnections(t *testing.T) {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	go newServer(t, grpc.MaxConcurrentStreams(1)).Serve(ln)
	l := startLoop(t, 5)
	c := l.client(ln.Addr().String(), backoffOf(time.Hour))
	stream, err := c.FullDuplexCall(within(t, patience))
	must(t, err)
	ln.Close()
	result := make(chan error)
	go func() { result <- unary(within(t, patience), c) }()
	eventually(t, "a checkout has failed", func() bool { return l.stats(t).CheckoutFailures > 0 })
	stream.CloseSend()
	must(t, expectEnd(stream.Recv()))
	must(t, <-result)
}

func TestDroppedStreamFreesItsSlotWhenItsServerGoes(t *testing.T) {
	l, s := startLoop(t, 1), newServer(t)
	stream, err := l.client(s.listen(t)).FullDuplexCall(t.Context())
	must(t, err)
	must(t, echo(stream))
	s.Stop()
	eventually(t, "the slot is free", func() bool { return l.stats(t).Open == 0 })
}

func TestBackoffOutlastsTheTargetsClient(t *testing.T) {
	addr, accepted := notGRPC(t)
	c := startLoop(t, 5).client(addr, backoffOf(time.Hour))
	wantCode(t, unary(within(t, patience), c), codes.Unavailable)
	eventually(t, "the client's goroutines have ended", func() bool { return clientGoroutines() == 0 })
	before := accepted.Load()
	if wantCode(t, unary(within(t, patience), c), codes.Unavailable); accepted.Load() != before {
		t.Error("the second call made a connection")
	}
}

func TestMinIsKeptUpWithoutCalls(t *testing.T) {
	l, s := startLoop(t, 5), newServer(t)
	addr := s.listen(t)
	must(t, l.SetPeer(t.Context(), "grpc://"+addr, loop.PeerConfig{Min: 2}))
	c := l.client(addr)
	must(t, unary(within(t, patience), c))
	eventually(t, "two connections are idle", func() bool { return l.stats(t).Idle >= 2 })
	must(t, l.Clear(t.Context(), "grpc://"+addr, loop.ClearOptions{Pause: true}))
	eventually(t, "the client's goroutines have ended", func() bool { return clientGoroutines() == 0 })
	must(t, l.Resume(t.Context(), "grpc://"+addr))
	eventually(t, "two connections are idle again", func() bool { return l.stats(t).Idle >= 2 })
	must(t, unary(within(t, patience), c))
}

func TestLeakReportNamesTheCaller(t *testing.T) {
	events := make(chan loop.Event, 1000)
	l := startLoop(t, 1, loop.WithEvents(events))
	cfg := loop.DefaultConfig()
	cfg.LeakAfter = brief
	must(t, l.Reconfigure(t.Context(), cfg))
	conn := grpcpool.New(l.Loop, plain).Conn(newServer(t).listen(t))
	_, err := conn.NewStream(t.Context(), &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, pb.TestService_FullDuplexCall_FullMethodName)
	must(t, err)
	for e := range events {
		if e.Type == loop.EventLeak {
			if !strings.Contains(e.Site, "sharing_test.go") {
				t.Errorf("got %v", e)
			}
			return
		}
	}
}

func TestWaitHookGetsTheCallsContext(t *testing.T) {
	type key struct{}
	l := startLoop(t, 1, loop.WithWaitHook(func(ctx context.Context, w loop.Wait) {
		if waits, ok := ctx.Value(key{}).(*[]loop.Wait); ok {
			*waits = append(*waits, w)
		}
	}))
	s := newServer(t)
	for _, kind := range kinds {
		var waits []loop.Wait
		ctx, c := context.WithValue(within(t, patience), key{}, &waits), l.client(s.listen(t))
		must(t, kind(ctx, c))
		if must(t, kind(ctx, c)); len(waits) != 1 || waits[0].Duration <= 0 {
			t.Errorf("a cold call and a warm one reported %+v", waits)
		}
	}
}

func TestProxyCostsNoSecondSlot(t *testing.T) {
	must(t, unary(within(t, patience), startLoop(t, 1).client(behindProxy(newServer(t).listen(t)))))
}

func TestNoCallFailsWhileAddressesAndConnectionsKeepChanging(t *testing.T) {
	l := startLoop(t, 4)
	s := newServer(t, grpc.MaxConcurrentStreams(2), grpc.KeepaliveParams(keepalive.ServerParameters{MaxConnectionAge: 300 * time.Millisecond}))
	addrs := []string{s.listen(t), s.listen(t), s.listen(t), s.listen(t)}
	for _, config := range []string{"{}", roundRobin} {
		r, random := listing(addrs...), rand.New(rand.NewPCG(1, 2))
		c := l.client(listed, grpc.WithResolvers(r), grpc.WithDefaultServiceConfig(config))
		must(t, unary(within(t, patience), c))
		var wg sync.WaitGroup
		var done atomic.Bool
		for caller := range 12 {
			wg.Go(func() {
				for ctx := within(t, patience); !done.Load() && !t.Failed(); {
					wantCode(t, kinds[caller%len(kinds)](ctx, c), codes.OK)
				}
			})
		}
		for range 40 {
			from := random.IntN(len(addrs))
			r.UpdateState(stateOf(addrs[from : from+1+random.IntN(len(addrs)-from)]...))
			time.Sleep(time.Duration(random.IntN(40)) * time.Millisecond)
		}
		done.Store(true)
		wg.Wait()
	}
	eventually(t, "all leases have ended", func() bool { return l.stats(t).Leased == 0 })
	l.stop()
	eventually(t, "the clients' goroutines have ended", func() bool { return clientGoroutines() == 0 })
}

func TestStreamsLeaveRoomForAnotherClass(t *testing.T) {
	const slots = 5
	l, s := startLoop(t, slots), newServer(t)
	p := grpcpool.New(l.Loop, plain)
	l.DeclareClass("other")
	for range slots {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		go pb.NewTestServiceClient(p.Conn(s.listen(t))).FullDuplexCall(ctx)
	}
	eventually(t, "the last stream waits", func() bool { return l.stats(t).Leased == slots-1 && l.stats(t).Waiting == 1 })
	conn, err := l.Connect(within(t, patience), "other", loop.Contact{Class: "other", Addrs: []string{silent(t)}})
	must(t, err)
	conn.Release()
}

func TestMinConnectTimeoutDoesNotCountTheWaitForASlot(t *testing.T) {
	l, s := startLoop(t, 1), newServer(t)
	ctx, endStream := context.WithCancel(t.Context())
	_, err := l.client(s.listen(t)).FullDuplexCall(ctx)
	must(t, err)
	const limit = 10 * brief
	time.AfterFunc(2*limit, endStream)
	must(t, unary(within(t, patience), l.client(s.listen(t), grpc.WithConnectParams(grpc.ConnectParams{MinConnectTimeout: limit}))))
}

func TestCallsWithShortDeadlinesLearnThatAServerRefuses(t *testing.T) {
	l := startLoop(t, 1)
	cfg := loop.DefaultConfig()
	cfg.MaxConnections, cfg.RetryBackoff = 1, patience
	must(t, l.Reconfigure(t.Context(), cfg))
	c := l.client(refusing(t), backoffOf(time.Hour))
	for range 20 {
		if status.Code(unary(within(t, brief), c)) == codes.Unavailable {
			return
		}
	}
	t.Error("every call waited for its deadline")
}
