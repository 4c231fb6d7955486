package loop_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/berth/berth/loop"
)

type parker interface {
	Park()
	Unpark() bool
}

// A driverSession stands for a database driver, which keeps its socket to itself.
type driverSession struct{ conn net.Conn }

func (s driverSession) Close(context.Context) error { return s.conn.Close() }

type showingWrapper struct{ net.Conn }

func (w showingWrapper) NetConn() net.Conn { return w.Conn }

// linkShapes are the ways in which a Dial can return a socket. Value is what to talk through.
var linkShapes = map[string]func(net.Conn) loop.Link{
	"bare":    func(c net.Conn) loop.Link { return loop.Link{Conn: c, Value: c} },
	"shown":   func(c net.Conn) loop.Link { return loop.Link{Conn: showingWrapper{c}, Value: c} },
	"hidden":  func(c net.Conn) loop.Link { return loop.Link{Conn: struct{ net.Conn }{c}, Value: c} },
	"session": func(c net.Conn) loop.Link { return loop.Link{Session: driverSession{c}, Value: c} },
}

func eachLinkShape(t *testing.T, test func(t *testing.T, link func(net.Conn) loop.Link)) {
	t.Parallel()
	for name, link := range linkShapes {
		t.Run(name, func(t *testing.T) { test(t, link) })
	}
}

// dialBy starts a checkout whose Dial runs f.
func (r *rig) dialBy(peer string, f func(context.Context) (loop.Link, error)) <-chan loop.Result {
	return r.send(loop.Request{Peer: peer, Contact: &loop.Contact{Dial: f}})
}

// driverFor is a Dial that connects to addr through the loop.
func (r *rig) driverFor(addr string, link func(net.Conn) loop.Link) func(context.Context) (loop.Link, error) {
	return func(ctx context.Context) (loop.Link, error) {
		c, err := r.DialContext(ctx, "tcp", addr)
		if err != nil {
			return loop.Link{}, errors.New(err.Error()) // not every driver wraps
		}
		return link(c), echo(c)
	}
}

func TestDriversSocketCostsOneSlotAndIsWatched(t *testing.T) {
	eachLinkShape(t, func(t *testing.T, link func(net.Conn) loop.Link) {
		var guarded atomic.Int64
		cfg, s := capped(1), echoServer(t)
		cfg.MaxConnectingTotal = 1
		r := start(t, cfg, answering("127.0.0.1"), loop.WithControl(func(context.Context, string, string, syscall.RawConn) error {
			guarded.Add(1)
			return nil
		}))
		for _, peer := range []string{"evicted", "db"} {
			c := r.granted(r.dialBy(peer, r.driverFor(s.named(), link)))
			check(t, echo(c.Value().(net.Conn)))
			c.Release()
		}
		stats := r.stats()
		equal(t, "open, idle, leased, dials", [4]int{stats.Open, stats.Idle, stats.Leased, int(stats.Dials)}, [4]int{1, 1, 0, 2})
		equal(t, "calls of the guard", guarded.Load(), 2)
		s.untilEnded(1)
		receive(t, s.accepted)
		receive(t, s.accepted).Close()
		r.untilOpen(0)
	})
}

func TestGuardRefusesADriverBeforeItConnects(t *testing.T) {
	t.Parallel()
	s := echoServer(t)
	r := start(t, capped(1), loop.WithControl(func(context.Context, string, string, syscall.RawConn) error { return errors.New("forbidden") }))
	wantText(t, r.refused(r.dialBy("db", r.driverFor(s.addr, linkShapes["session"])), nil), "forbidden")
	equal(t, "Dials", r.stats().Dials, 1)
	equal(t, "connections at the server", s.accepts.Load(), 0)
}

func TestDriversFallbacksReuseTheSlot(t *testing.T) {
	eachLinkShape(t, func(t *testing.T, link func(net.Conn) loop.Link) {
		r, s, dead, silent := start(t, capped(4)), echoServer(t), refusingAddr(t), silentAddr(t)
		r.granted(r.dialBy("db", func(ctx context.Context) (loop.Link, error) {
			hurried, cancel := context.WithTimeout(ctx, brief)
			defer cancel()
			_, timedOut := r.DialContext(hurried, "tcp", silent)
			_, refused := r.DialContext(ctx, "tcp", dead)
			standby, err := r.DialContext(ctx, "tcp", s.addr)
			if err != nil || !errors.Is(refused, syscall.ECONNREFUSED) || !timedOut.(net.Error).Timeout() {
				return loop.Link{}, loop.Permanent(fmt.Errorf("got %v, %v and %v", timedOut, refused, err))
			}
			standby.Close()
			return r.driverFor(s.addr, link)(ctx)
		})).Release()
		equal(t, "PeakOpen", r.stats().PeakOpen, 1)
		equal(t, "Idle", r.stats().Idle, 1)
	})
}

func TestSecondSocketTakesASlotOfItsOwn(t *testing.T) {
	eachLinkShape(t, func(t *testing.T, link func(net.Conn) loop.Link) {
		for _, keepsFirst := range []bool{false, true} {
			cfg := capped(2)
			cfg.MaxConnectingTotal = 1
			r, tokens, db := start(t, cfg), echoServer(t), echoServer(t)
			var first net.Conn
			lease := r.granted(r.dialBy("db", func(ctx context.Context) (_ loop.Link, err error) {
				if first, err = r.DialContext(ctx, "tcp", tokens.addr); err == nil && !keepsFirst {
					defer first.Close()
				}
				return r.driverFor(db.addr, link)(ctx)
			}))
			equal(t, "PeakOpen", r.stats().PeakOpen, 2)
			if keepsFirst {
				equal(t, "Open", r.stats().Open, 2)
				check(t, echo(first))
				first.(parker).Park()
				r.checkout(echoServer(t).addr).Close()
				equal(t, "Unpark after an eviction", first.(parker).Unpark(), false)
			}
			r.untilOpen(1)
			check(t, echo(lease.Value().(net.Conn)))
			lease.Release()
			equal(t, "Idle", r.stats().Idle, 1)
			receive(t, db.accepted).Close()
			r.untilOpen(0)
		}
	})
}

func TestSecondSocketTakesTheTrysSlotWhenThatComesFree(t *testing.T) {
	t.Parallel()
	r, s, first := start(t, capped(2)), echoServer(t), make(chan net.Conn, 1)
	r.checkout(s.addr)
	reply := r.dialBy("db", func(ctx context.Context) (loop.Link, error) {
		c, _ := r.DialContext(ctx, "tcp", s.addr)
		first <- c
		return r.driverFor(s.addr, linkShapes["bare"])(ctx)
	})
	r.untilWaiting(loop.StageSlot, 1)
	receive(t, first).Close()
	check(t, echo(r.granted(reply)))
}

func TestTryThatEndsClosesItsDriversSocket(t *testing.T) {
	t.Parallel()
	cfg := capped(1)
	cfg.ConnectRetries = 0
	r, mute := start(t, cfg), serve(t, "tcp", "127.0.0.1:0", func(c net.Conn) { c.Read(make([]byte, 1)) })
	r.refused(r.dialBy("careless", func(ctx context.Context) (loop.Link, error) {
		r.DialContext(ctx, "tcp", mute.addr)
		return loop.Link{}, syscall.EACCES
	}), syscall.EACCES)
	mute.untilEnded(1)

	loggingIn := make(chan struct{})
	reply := r.dialBy("deaf", func(ctx context.Context) (loop.Link, error) {
		c, err := r.DialContext(context.WithoutCancel(ctx), "tcp", mute.addr)
		if close(loggingIn); err == nil {
			_, err = c.Read(make([]byte, 1))
		}
		return loop.Link{}, err
	})
	receive(t, loggingIn)
	check(t, r.Clear(t.Context(), "deaf", loop.ClearOptions{Pause: true, Interrupt: true}))
	r.refused(reply, loop.ErrPaused)
	r.untilOpen(0)
}

func TestContextKeptAfterItsDialMakesPlainConnections(t *testing.T) {
	t.Parallel()
	r, s := start(t, capped(2)), echoServer(t)
	var kept context.Context
	lease := r.granted(r.dialBy("db", func(ctx context.Context) (loop.Link, error) {
		kept = context.WithoutCancel(ctx)
		return r.driverFor(s.addr, linkShapes["session"])(ctx)
	}))
	later, err := r.DialContext(kept, "tcp", s.addr)
	check(t, err)
	equal(t, "Open", r.stats().Open, 2)
	lease.Close()
	r.untilOpen(1)
	check(t, echo(later))
}

func TestHandshakeFollowsADriversDial(t *testing.T) {
	eachLinkShape(t, func(t *testing.T, link func(net.Conn) loop.Link) {
		r := start(t, capped(1))
		c, err := r.Connect(within(t, patience), "db", loop.Contact{
			Dial:      r.driverFor(echoServer(t).addr, link),
			Handshake: func(_ context.Context, link loop.Link) (loop.Link, error) { return link, echo(link.Value.(net.Conn)) },
		})
		check(t, err)
		c.Close()
		r.untilOpen(0)
	})
}

func TestParkedDialContextConnectionGivesWay(t *testing.T) {
	t.Parallel()
	r, s := start(t, capped(1)), echoServer(t)
	c, err := r.DialContext(t.Context(), "tcp", s.addr)
	check(t, err)
	c.(parker).Park()
	equal(t, "Unpark in time", c.(parker).Unpark(), true)
	r.timesOut(s.addr, loop.StageSlot)
	c.(parker).Park()
	r.use(s.addr)
	equal(t, "Unpark after an eviction", c.(parker).Unpark(), false)
}

func TestSecondSocketFailsAtOnceWhenNoSlotCanCome(t *testing.T) {
	t.Parallel()
	r, s := start(t, capped(1)), echoServer(t)
	wantText(t, r.refused(r.dialBy("db", func(ctx context.Context) (loop.Link, error) {
		r.DialContext(ctx, "tcp", s.addr)
		return r.driverFor(s.addr, linkShapes["bare"])(ctx)
	}), nil), "second socket", "max_connections")
}

func TestDriversShareALookUpAndRaceItsAddresses(t *testing.T) {
	t.Parallel()
	var lookups atomic.Int64
	_, port, _ := net.SplitHostPort(silentAddr(t))
	s, cfg := serve(t, "tcp6", "[::1]:"+port, echoAll), capped(8)
	cfg.MaxWaiters = 1
	r := start(t, cfg, loop.WithLookup(func(context.Context, string, string) ([]netip.Addr, error) {
		lookups.Add(1)
		return parseIPs("127.0.0.1", "::1"), nil
	}))
	for i := range 3 {
		r.granted(r.dialBy(fmt.Sprint("tenant", i), r.driverFor(s.named(), linkShapes["session"])))
	}
	equal(t, "look-ups", lookups.Load(), 1)
	equal(t, "Open", r.stats().Open, 3)
}

// greedyDial needs two sockets at once.
func (r *rig) greedyDial(peer, class, addr string) <-chan loop.Result {
	return r.send(loop.Request{Peer: peer, Contact: &loop.Contact{Class: class, Dial: func(ctx context.Context) (loop.Link, error) {
		first, err := r.DialContext(ctx, "tcp", addr)
		if err != nil {
			return loop.Link{}, err
		}
		defer first.Close()
		return r.driverFor(addr, linkShapes["bare"])(ctx)
	}}})
}

func TestSecondSocketFailsAtOnceWhenItsClassCanHaveNoMore(t *testing.T) {
	t.Parallel()
	cfg := capped(20)
	cfg.Classes = classes{"small": {Match: []string{}, Max: 1}}
	r, s := start(t, cfg), echoServer(t)
	r.use(s.addr)
	wantText(t, r.refused(r.greedyDial("db", "small", s.addr), nil), "second socket", "class")
}

func TestSecondSocketThatWaitsForItsClassHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	cfg, s := capped(20), echoServer(t)
	cfg.Classes = classes{"small": {Match: []string{s.addr}, Max: 2}}
	r, other := start(t, cfg), echoServer(t)
	held := r.checkout(s.addr)
	waits := r.greedyDial("db", "small", other.addr)
	r.untilWaiting(loop.StageSlot, 1)
	r.granted(r.greedyDial("free", "", other.addr))
	held.Release()
	r.granted(waits)
}

func TestWhatADriverWroteArrives(t *testing.T) {
	eachLinkShape(t, func(t *testing.T, link func(net.Conn) loop.Link) {
		r, s := start(t, capped(4)), serve(t, "tcp", "127.0.0.1:0", func(net.Conn) { <-t.Context().Done() })
		var second net.Conn
		lease := r.granted(r.dialBy("db", func(ctx context.Context) (_ loop.Link, err error) {
			if second, err = r.DialContext(ctx, "tcp", s.addr); err != nil {
				return loop.Link{}, err
			}
			c, err := r.DialContext(ctx, "tcp", s.addr)
			return link(c), err
		}))
		far := map[string]net.Conn{}
		for range 2 {
			c := receive(t, s.accepted)
			far[c.RemoteAddr().String()] = c
			p2pSay(t, c, "unread")
		}
		carrier := lease.Value().(net.Conn)
		writeBulk(t, carrier)
		writeBulk(t, second)
		lease.Release()
		check(t, r.Clear(t.Context(), "db", loop.ClearOptions{}))
		check(t, second.Close())
		_, err := second.Write([]byte("late"))
		wantError(t, err, net.ErrClosed)
		rest()
		for _, near := range []net.Conn{carrier, second} {
			readBulkSlowly(t, far[near.LocalAddr().String()], time.Millisecond)
		}
		r.untilOpen(0)
	})
}

// hiding returns a Dial whose link shows only wrap's result.
func (r *rig) hiding(addr string, wrap func(net.Conn) net.Conn) func(context.Context) (loop.Link, error) {
	return func(ctx context.Context) (loop.Link, error) {
		c, err := r.DialContext(ctx, "tcp", addr)
		if err != nil {
			return loop.Link{}, err
		}
		return loop.Link{Conn: wrap(c)}, nil
	}
}

func TestNobodyReadsAnothersReplyThroughALinkThatHidesItsSocket(t *testing.T) {
	t.Parallel()
	wrappers := map[string]func(net.Conn) net.Conn{
		"plain":     func(c net.Conn) net.Conn { return struct{ net.Conn }{c} },
		"buffering": func(c net.Conn) net.Conn { return buffering{c, bufio.NewReader(c)} },
	}
	checkouts := map[string]func(*rig) *loop.Conn{
		"Checkout": func(r *rig) *loop.Conn { return r.checkout("db") },
		"Request":  func(r *rig) *loop.Conn { return r.granted(r.ask("db")) },
	}
	for name, wrap := range wrappers {
		for way, checkout := range checkouts {
			t.Run(name+"/"+way, func(t *testing.T) {
				r, s := start(t, capped(4)), echoServer(t)
				c := r.granted(r.dialBy("db", r.hiding(s.addr, wrap)))
				first := c.ID()
				check(t, echo(c))
				c.Release()
				rest()
				c = checkout(r)
				equal(t, "a clean connection is reused", c.ID(), first)
				p2pSay(t, c, "stray")
				_, err := c.Read(make([]byte, 1))
				check(t, err)
				c.Release()
				rest()
				check(t, echo(checkout(r)))
				equal(t, "connections at the server", s.accepts.Load(), 2)
			})
		}
	}
}

// A sticky wrapper keeps its first error for good. A deaf one never returns it.
type sticky struct {
	net.Conn
	err error
}

type deaf struct {
	net.Conn
	closed <-chan struct{}
}

func (c *sticky) Read(p []byte) (n int, _ error) {
	if c.err == nil {
		n, c.err = c.Conn.Read(p)
	}
	return n, c.err
}

func (c deaf) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if err != nil {
		<-c.closed
	}
	return n, err
}

func TestLookingIntoAHiddenWrapperCostsOneConnectionAtMost(t *testing.T) {
	t.Parallel()
	for name, wrap := range map[string]func(net.Conn) net.Conn{
		"sticky": func(c net.Conn) net.Conn { return &sticky{Conn: c} },
		"deaf":   func(c net.Conn) net.Conn { return deaf{c, t.Context().Done()} },
		"reading in the background": func(c net.Conn) net.Conn {
			out, in := io.Pipe()
			go func() {
				_, err := io.Copy(in, c)
				in.CloseWithError(err)
			}()
			return inflating{c, out}
		},
	} {
		t.Run(name, func(t *testing.T) {
			r, s := start(t, capped(4)), echoServer(t)
			r.granted(r.dialBy("db", r.hiding(s.addr, wrap))).Release()
			for range 5 {
				r.use("db")
				rest()
			}
			if n := s.accepts.Load(); n > 2 {
				t.Errorf("5 checkouts took %d connections", n)
			}
		})
	}
}

// A stalling wrapper's next Read waits for the channel in stall, as on a machine that is very busy.
type stalling struct {
	buffering
	stall chan (<-chan struct{})
}

func (c stalling) Read(p []byte) (int, error) {
	select {
	case over := <-c.stall:
		<-over
	default:
	}
	return c.buffering.Read(p)
}

func TestOneSlowLookIntoAHiddenWrapperDoesNotEndTheLooks(t *testing.T) {
	t.Parallel()
	r, s, stall := start(t, capped(4)), echoServer(t), make(chan (<-chan struct{}), 1)
	wrap := func(c net.Conn) net.Conn { return stalling{buffering{c, bufio.NewReader(c)}, stall} }
	r.granted(r.dialBy("db", r.hiding(s.addr, wrap))).Release()
	r.use("db")
	rest()
	r.use("db")
	rest()
	stall <- t.Context().Done()
	c := r.checkout("db")
	p2pSay(t, c, "stray")
	_, err := c.Read(make([]byte, 1))
	check(t, err)
	c.Release()
	rest()
	r.use("db")
}
