package pool

import (
	"testing"
	"time"
)

// holdFirstClose runs until the pool closes a connection, which the driver then leaves open.
func (s *scene) holdFirstClose(peer string) (closing Action) {
	s.t.Helper()
	s.host(peer).closeTakes = time.Hour
	s.observe = func(a Action) {
		if s.record(a); a.Op == OpClose && closing.Conn == nil {
			closing = a
		}
	}
	for end := s.clock.Now + time.Minute; closing.Conn == nil; {
		if !s.step(end) {
			s.t.Fatal("nothing was closed")
		}
	}
	return closing
}

// expectDelivery has the driver find data on a connection that it was to close.
func (s *scene) expectDelivery(closing Action) {
	s.t.Helper()
	equal(s, "the driver is asked to look for input", closing.Unread, true)
	s.start()
	equal(s, "the goodbye resumes", s.ResumeGoodbye(closing.Conn, Link{Watched: true, Readable: true}), true)
	s.Deliver(1)
	equal(s, "deliveries", len(s.lines("deliver")), 1)
	s.run(10 * sec)
	s.expect("flush cut")
	s.Release(closing.Conn, nil)
	s.run(2 * sec)
	equal(s, "gentle closes", len(s.lines("flush")), 1)
}

func TestHandshakeThatFinishesAsItIsGivenUpHasItsDataDelivered(t *testing.T) {
	ways := map[string]func(*scene){
		"a timeout":         func(s *scene) { s.ask("a") },
		"a stalled arrival": func(s *scene) { s.arrive("a", "b") },
	}
	for name, threaten := range threats {
		ways[name] = threaten
	}
	for name, threaten := range ways {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, slots(1), perPeer(1))
			s.learn(10 * ms)
			s.host("a").handshake = silent
			threaten(s)
			s.expectDelivery(s.holdFirstClose("a"))
		})
	}
}

func TestDataThatAGoodbyesTimerOvertookIsDelivered(t *testing.T) {
	s := newScene(t, slots(1))
	s.host("a").watched = true
	s.use("a")
	s.ask("b")
	s.expectDelivery(s.holdFirstClose("a"))
}

func TestInterruptedHandshakeDoesNotResume(t *testing.T) {
	s := newScene(t, slots(1))
	s.learn(10 * ms)
	s.host("a").handshake = silent
	threats["another peer"](s)
	c := s.holdFirstClose("a").Conn
	s.closeNow(c, ReasonInterrupted)
	equal(s, "the goodbye resumes", s.ResumeGoodbye(c, Link{Watched: true, Readable: true}), false)
}

// Its first message waited in the kernel's queue, so the handshake succeeds here all the same.
func TestArrivalWhoseDiallerHasGivenUpServesNoCheckout(t *testing.T) {
	s := newScene(t)
	a := s.host("a")
	a.watched, a.addrs[0], a.handshake.takes = true, silent, 10*ms
	s.observe = func(action Action) {
		if s.record(action); action.Op == OpAccept {
			s.after(ms, func() { s.Spoil(action.Conn, ReasonHungUp, nil) })
		}
	}
	s.ask("a")
	s.arrive("a")
	s.run(100 * ms)
	s.expect("grant")
	equal(s, "closes", len(s.lines("close")), 1)
}

func TestAHandshakeThatFinishedLateGetsNoGoodbyeIfItsLinkWouldHaveNone(t *testing.T) {
	for _, link := range []Link{{}, {Watched: true, HasSession: true}, {Watched: true, Datagram: true}} {
		s := newScene(t, slots(1))
		s.learn(10 * ms)
		s.host("a").handshake = silent
		threats["another peer"](s)
		link.Readable = link.Watched
		equal(s, "the goodbye resumes", s.ResumeGoodbye(s.holdFirstClose("a").Conn, link), false)
	}
}
