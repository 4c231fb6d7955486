package pool

import (
	"fmt"
	"testing"
	"time"
)

func TestAcceptEvictsOnlyIdleDirectConnections(t *testing.T) {
	s := newScene(t, slots(2))
	s.adoptPunched("p")
	held := s.lease("a")
	s.start()
	s.arrive("in")
	s.run(time.Minute)
	held.release()
	s.lease("in")
	s.expect("close accept connect grant", "1m0s close a#2 evicted", "1m0s accept in", "1m0s grant in#3")
}

func TestAcceptTakesNoPermit(t *testing.T) {
	s := newScene(t, maxDials(1))
	s.host("a").addrs[0] = silent
	s.ask("a")
	s.arrive("in")
	s.expect("accept", "0s accept in")
}

func TestInboundHandshakeGetsTenSeconds(t *testing.T) {
	s := newScene(t, func(c *Config) { c.MaxInbound = 1 })
	s.host("mute").handshake = silent
	s.arrive("mute")
	s.run(time.Minute)
	s.expect("accept close", "0s accept mute", "10s close #1 failed")
}

func TestAtMaxInboundOnlyInboundConnectionsGiveWay(t *testing.T) {
	s := newScene(t, func(c *Config) { c.MaxInbound = 2 })
	s.use("a")
	s.start()
	s.arrive("x", "y", "z")
	s.run(time.Minute)
	s.expect("close", "1s close x#2 evicted")
}

func TestInboundFloodSparesPunchedConnectionsAndLeavesNoState(t *testing.T) {
	for _, policy := range []func(*Config){func(*Config) {}, balanced} {
		s := newScene(t, slots(5), policy)
		s.adoptPunched("p", "q", "r")
		for i := range 1000 {
			name := fmt.Sprint("unidentified", i)
			s.host(name).handshake.takes = 5 * ms
			s.arrive(name)
		}
		s.run(time.Hour)
		stats := s.Stats()
		equal(s, "accepts", len(s.lines("accept")), 1000)
		equal(s, "peak", stats.PeakOpen, 5)
		equal(s, "punched evictions", stats.EvictedPunched, 0)
		equal(s, "peers with any state", stats.Peers, 5)
	}
}

func TestInboundFloodDoesNotStarveCheckout(t *testing.T) {
	s := newScene(t, slots(2))
	s.adoptPunched("p")
	for i := range 1000 {
		name := fmt.Sprint("unidentified", i)
		s.host(name).handshake.takes = 5 * ms
		s.arrive(name)
	}
	s.askWithin("a", 2*sec).granted()
	equal(s, "punched evictions", s.Stats().EvictedPunched, 0)
}

func TestInboundPeerIsCachedOnlyWithContact(t *testing.T) {
	s := newScene(t, slots(1))
	s.host("known").handshake = silent
	s.arrive("known")
	s.Established(s.conns.all.First(), Link{Peer: "known", Contact: s.host("known").contact()})
	s.host("known").handshake = outcome{}
	s.arrive("unknown")
	s.run(2 * firstChance)
	s.use("known", "unknown")
	s.expect("resolve", "2.01s resolve unknown")
}

func TestConnectionWithDataIsDeliveredBeforeAnyCheckoutOrEviction(t *testing.T) {
	s := newScene(t, slots(1))
	watched := s.lease("a")
	watched.release()
	s.start()
	s.Readable(watched.Conn)
	s.ask("a")
	s.ask("b")
	s.run(sec)
	wake, _ := s.NextDeadline()
	between(s, "time until delivery is tried again", wake-s.clock.Now, 1, 50*ms)
	s.Deliver(1)
	s.expect("deliver grant close", "1s deliver a#1")
}

func TestDataOutlastsHangUp(t *testing.T) {
	s := newScene(t)
	watched := s.lease("a")
	s.start()
	s.Readable(watched.Conn)
	s.Spoil(watched.Conn, ReasonHungUp, nil)
	watched.release()
	s.Deliver(1)
	s.run(sec)
	watched.release()
	s.expect("deliver close", "0s deliver a#1", "1s close a#1 hung_up")
}

func TestPunchEndsWhenItsPeerArrivesInbound(t *testing.T) {
	s := newScene(t)
	s.host("p").punched, s.host("p").addrs = true, []outcome{silent}
	call := s.ask("p")
	s.run(200 * ms)
	s.arrive("p")
	call.granted()
	equal(s, "open", s.Stats().Open, 1)
}
