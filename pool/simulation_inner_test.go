package pool

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/berth/berth/timerheap"
)

// An innerSim plays Dial functions that open sockets with inner checkouts: one or two at a time,
// by name or by address, cancelled, closed and opened again. It counts sockets as a kernel would.
type innerSim struct {
	*testing.T
	*rand.Rand
	pl      *Pool
	future  *timerheap.Queue[time.Duration, func()]
	conns   map[*Conn]*innerConn
	waiting int
	// seen counts what the seeds have come across.
	seen map[string]int
}

type innerConn struct {
	// connecting has the target of each address's socket. open says that one has connected.
	connecting map[int]*Contact
	open       bool
}

func (s *innerSim) within(d time.Duration, input func()) {
	s.future.Set(&timerheap.Entry[time.Duration, func()]{Value: input}, s.pl.clock.Now+1+time.Duration(s.Int64N(int64(d))))
}

func (s *innerSim) checkout(w *Waiter, answer func(Action)) {
	answered := false
	w.Data = func(a Action) {
		if answered {
			s.Fatalf("a checkout of %s has two answers", w.Peer)
		}
		answered, s.waiting = true, s.waiting-1
		answer(a)
	}
	s.waiting++
	s.pl.Checkout(w)
	if s.IntN(5) == 0 {
		s.within(time.Second, func() { s.pl.Cancel(w, errCancelled) })
	}
}

func (s *innerSim) releaseSoon(a Action) {
	if a.Op == OpGrant {
		s.within(300*ms, func() { s.pl.Release(a.Conn, a.Lease) })
	}
}

// dial is one step of c's Dial.
func (s *innerSim) dial(c *Conn, steps int) {
	if sc := s.conns[c]; sc == nil || c.state != stateConnecting {
		return
	} else if roll := s.IntN(4); steps == 0 {
		clear(sc.connecting)
		if roll == 0 {
			s.pl.TryFailed(c, errRefused, FaultPeer)
		} else {
			s.pl.Connected(c, 0)
			s.pl.Established(c, Link{})
		}
		return
	} else if roll == 0 && sc.open {
		sc.open = false
		s.pl.ClosedInside(c)
	}
	target := &Contact{Key: fmt.Sprint("server", s.IntN(3)), Endpoints: literals(1 + s.IntN(3))}
	if s.IntN(2) == 0 {
		target.Endpoints = []Endpoint{{Host: target.Key}}
	}
	next, waits := func() { s.within(20*ms, func() { s.dial(c, steps-1) }) }, s.IntN(4) > 0
	s.checkout(&Waiter{Peer: target.Key, Contact: target, Dedicated: true, Within: c}, func(a Action) {
		switch {
		case a.Op == OpFail:
			s.seen[a.Failure.Cause.Error()]++
		case a.Conn == nil:
			s.seen["the try's slot"]++
		default:
			s.seen["a second slot"]++
			s.releaseSoon(a)
		}
		if waits {
			next()
		}
	})
	if !waits {
		next()
	}
}

func (s *innerSim) connect(c *Conn, addr int) {
	if s.conns[c] == nil {
		s.conns[c] = &innerConn{connecting: map[int]*Contact{}}
	}
	sc, target := s.conns[c], c.Target()
	if target.Hooks&HookDial != 0 {
		s.within(ms, func() { s.dial(c, 1+s.IntN(3)) })
		return
	}
	sc.connecting[addr] = target
	s.within([]time.Duration{10 * ms, 400 * ms, time.Minute}[s.IntN(3)], func() {
		switch {
		case sc.connecting[addr] != target || c.state != stateConnecting:
		case s.IntN(4) == 0:
			delete(sc.connecting, addr)
			s.pl.ConnectFailed(c, addr, errRefused, Fault(s.IntN(4)))
		case target == c.contact:
			sc.open, sc.connecting = true, nil
			s.pl.Connected(c, addr)
			s.pl.Established(c, Link{})
		default:
			clear(sc.connecting)
			sc.open = true
			s.pl.ConnectedInside(c, target, addr).Data.(func(Action))(Action{Op: OpAdopt})
		}
	})
}

func (s *innerSim) settle() {
	for a := s.pl.Next(); a != nil; a = s.pl.Next() {
		switch c, job := a.Conn, a.Job; a.Op {
		case OpGrant, OpFail:
			a.Waiter.Data.(func(Action))(*a)
		case OpLookup:
			s.within(100*ms, func() { s.pl.LookedUp(job, someIPs(1+s.IntN(3))) })
		case OpConnect:
			s.connect(c, a.Addr)
		case OpDisconnect:
			delete(s.conns[c].connecting, a.Addr)
		case OpClose:
			s.within(30*ms, func() { delete(s.conns, c); s.pl.Closed(c) })
		}
	}
	sockets := 0
	for c, sc := range s.conns {
		own := len(sc.connecting) + count(sc.open)
		if sockets += own; own > c.Slots() {
			s.Fatalf("connection %d has %d sockets in %d slots", c.id, own, c.Slots())
		}
	}
	if open := s.pl.slots.open; max(sockets, open) > s.pl.cfg.MaxConnections || s.pl.slots.owed < 0 {
		s.Fatalf("%d sockets in %d slots, of which %d are owed", sockets, open, s.pl.slots.owed)
	}
}

func TestSimulationOfInnerDials(t *testing.T) {
	t.Parallel()
	seen := map[string]int{}
	for seed := range uint64(150) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			s := &innerSim{
				T: t, Rand: rand.New(rand.NewPCG(seed, 0)), seen: seen,
				future: timerheap.New[time.Duration, func()](), conns: map[*Conn]*innerConn{},
			}
			cfg := defaults()
			cfg.MaxConnections, cfg.MaxConnectingTotal, cfg.MaxWaiters = 1+s.IntN(6), 1+s.IntN(3), 3+s.IntN(30)
			cfg.IdleTimeout, cfg.ContactCache, cfg.CheckoutTimeout = time.Second, 0, 20*time.Second
			s.pl = New(cfg, DetailCheckouts, seed)
			driver := &Contact{Key: "driver", Hooks: HookDial, Endpoints: literals(1)}
			for range 60 {
				peer := fmt.Sprint("tenant", s.IntN(8))
				s.within(30*time.Second, func() { s.checkout(&Waiter{Peer: peer, Contact: driver}, s.releaseSoon) })
				if s.IntN(10) == 0 {
					s.within(30*time.Second, func() { s.pl.Clear(peer, false, s.IntN(2) == 0) })
				}
			}
			for at := nextMoment(s.pl, s.future); at != never; at = nextMoment(s.pl, s.future) {
				s.pl.SetTime(at)
				s.settle()
				if due := s.future.PopDue(at); due != nil {
					due.Value()
					s.settle()
				}
			}
			if left := s.waiting + s.pl.slots.open + s.pl.peers.all.Len() + s.pl.admission.queued(); left > 0 {
				t.Fatalf("%d checkouts, %d slots and %d peers are left", s.waiting, s.pl.slots.open, s.pl.peers.all.Len())
			}
		})
	}
	for _, outcome := range []string{"the try's slot", "a second slot", errNoSecondSlot.Error(), errRefused.Error(), errCancelled.Error()} {
		if seen[outcome] == 0 {
			t.Errorf("no inner checkout ended with %q", outcome)
		}
	}
}
