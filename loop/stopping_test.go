package loop_test

import (
	"context"
	"log/slog"
	"net"
	"runtime"
	"testing"

	"github.com/berth/berth/loop"
)

func TestStopLeavesNoDescriptorGoroutineOrLaterDial(t *testing.T) {
	recordEvents(t)
	inChild(t, func(addr string) {
		s, silent, refusing := &server{t: t, network: "tcp", addr: addr}, silentAddr(t), refusingAddr(t)
		ns, shut := startNameServer(t, nameAnswer{silent: true}), newGate(t)
		descriptors, goroutines := openDescriptors(), runtime.NumGoroutine()

		cfg := capped(20)
		cfg.RetryBackoff, cfg.ConnectTimeout = never/10, never
		cfg.Peers = map[string]loop.PeerConfig{
			"idle": {Addrs: []string{addr}}, "leased": {Addrs: []string{addr}, Max: 1},
			"connect": {Addrs: []string{silent}}, "backoff": {Addrs: []string{refusing}}, "lookup": {Addrs: []string{s.named()}},
			"handshake": {Contact: &loop.Contact{Addrs: []string{addr}, Handshake: shut.handshake}},
			"wrapped": {Contact: &loop.Contact{Addrs: []string{addr}, Handshake: func(_ context.Context, link loop.Link) (loop.Link, error) {
				link.Conn = closeHook{link.Conn, runtime.Gosched}
				return link, nil
			}}},
		}
		r := start(t, cfg, loop.WithLogger(slog.New(slog.DiscardHandler)), loop.WithResolver(func(ctx context.Context, _ string) (loop.Contact, error) {
			return s.contact(), shut.pass(ctx)
		}))
		r.use("idle")
		r.use("wrapped")
		r.adopt(s, "adopted", loop.HolePunched)
		leases := []net.Conn{r.checkout("leased"), r.dial(s)}
		reading := aside(func() error { _, err := leases[0].Read(make([]byte, 1)); return err })
		var waiters []<-chan loop.Result
		for peer, stage := range map[string]loop.Stage{
			"leased": loop.StagePeerLimit, "connect": loop.StageConnect, "backoff": loop.StageBackoff,
			"lookup": loop.StageLookup, "handshake": loop.StageHandshake, "resolve": loop.StageResolve,
		} {
			waiters = append(waiters, r.send(loop.Request{Peer: peer, Context: t.Context()}))
			r.untilWaiting(stage, 1)
		}
		until(t, "the query", func() bool { return ns.lookups.Load() > 0 })
		r.happened()

		r.stop()
		for _, waiter := range waiters {
			equal(t, "answers by Done", len(waiter), 1)
			r.refused(waiter, loop.ErrClosed)
		}
		wantError(t, receive(t, reading), net.ErrClosed)
		for _, c := range leases {
			wantError(t, echo(c), net.ErrClosed)
			c.Close()
		}
		// With no goroutine left, nothing can dial later.
		until(t, "the goroutines to end", func() bool { return runtime.NumGoroutine() <= goroutines })
		equal(t, "open descriptors", openDescriptors(), descriptors)
		for len(r.events) > 0 {
			if e := <-r.events; e.Type != loop.EventCheckoutFailed && e.Reason != loop.ReasonPoolClosed {
				t.Errorf("stopping reported %+v", e)
			}
		}
	})
}

func TestCallsThatRaceTheStopNeitherHangNorLeak(t *testing.T) {
	inChild(t, func(addr string) {
		// Go's own poller opens with the first socket.
		start(t, capped(1)).use(addr)
		descriptors := openDescriptors()
		calls := []func(*rig) error{
			func(r *rig) error {
				c, err := r.Checkout(context.Background(), addr)
				if err == nil {
					c.Release()
				}
				return err
			},
			func(r *rig) error {
				c, err := r.DialContext(t.Context(), "tcp", addr)
				if err == nil {
					c.Close()
				}
				return err
			},
			func(r *rig) error {
				c, err := net.Dial("tcp", addr)
				if err == nil {
					if err = r.Adopt(t.Context(), loop.Link{Conn: c, Peer: "adopted"}); err != nil {
						c.Close()
					}
				}
				return err
			},
			func(r *rig) error {
				results := make(chan loop.Result)
				select {
				case r.Requests() <- loop.Request{Peer: addr, Reply: results}:
				case <-r.Done():
				}
				select {
				case result := <-results:
					if result.Err == nil {
						result.Conn.Release()
					}
					return result.Err
				case <-r.Done():
					return loop.ErrClosed
				}
			},
			func(r *rig) error { _, err := r.Stats(context.Background()); return err },
			func(r *rig) error { return r.Clear(t.Context(), addr, loop.ClearOptions{}) },
		}
		for round := range 50 {
			r := start(t, capped(3))
			var ended []<-chan error
			for _, call := range calls {
				ended = append(ended, aside(func() (err error) {
					for i := 0; err == nil; i++ {
						// Pausing keeps a slow stop from using up the ports.
						if i == 20 {
							<-r.Done()
						}
						err = call(r)
					}
					return err
				}))
			}
			for range round % 20 {
				r.stats()
			}
			r.stop()
			for _, done := range ended {
				wantError(t, receive(t, done), loop.ErrClosed)
			}
			equal(t, "open descriptors", openDescriptors(), descriptors)
		}
	})
}

func TestStopDoesNotWaitForHooksThatIgnoreIt(t *testing.T) {
	t.Parallel()
	s, stuck := echoServer(t), newGate(t)
	r := start(t, capped(4), loop.WithResolver(func(_ context.Context, peer string) (loop.Contact, error) {
		if peer == "resolve" {
			stuck.block()
		}
		return s.contact(), nil
	}), withLink(func(link *loop.Link) {
		if link.Conn = (closeHook{link.Conn, stuck.block}); link.Peer == "handshake" {
			stuck.block()
		}
	}))
	r.use("close")
	waiters := []<-chan loop.Result{r.ask("resolve"), r.ask("handshake")}
	receive(t, stuck.entered)
	receive(t, stuck.entered)
	r.stop()
	s.untilEnded(2)
	for _, waiter := range waiters {
		r.refused(waiter, loop.ErrClosed)
	}
}

func TestHookThatCallsAStoppingLoopDoesNotHoldUpTheStop(t *testing.T) {
	t.Parallel()
	s := echoServer(t)
	// A loaded machine can outlast the grace that hooks get, but not every time.
	until(t, "a stop that outlasts its hook", func() bool {
		var r *rig
		early := make(chan bool, 1)
		r = start(t, capped(1), withLink(func(link *loop.Link) {
			link.Conn = closeHook{link.Conn, func() {
				_, err := r.Stats(context.Background())
				select {
				case <-r.Done():
					early <- false
				default:
					early <- err == loop.ErrClosed
				}
			}}
		}))
		r.use(s.addr)
		r.stop()
		return receive(t, early)
	})
}
