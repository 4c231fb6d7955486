package pool

import (
	"testing"
	"time"
)

// answerReclaims has the driver say that only the connections of busy are in use.
func (s *scene) answerReclaims(busy string) {
	s.unused = func(c *Conn) bool { return c.Data.(*socket).name != busy }
}

func TestTrafficIsUse(t *testing.T) {
	s := newScene(t, slots(2), func(c *Config) { c.IdleTimeout = 10 * sec })
	s.host("busy").maxLeases = 8
	s.use("busy", "silent")
	s.start()
	s.run(5 * sec)
	s.Traffic(s.conns.all.First())
	s.lease("new")
	s.run(time.Minute)
	s.expect("close", "5s close silent#2 evicted", "15s close busy#1 idle_timeout")
}

func TestStreamKeepsItsConnectionAndPingsDoNot(t *testing.T) {
	for gap, closes := range map[time.Duration]string{100 * ms: "7s close busy#1 evicted", sec: "1s close busy#1 evicted"} {
		s := newScene(t, slots(1))
		s.host("busy").maxLeases = 8
		s.use("busy")
		s.start()
		busy := s.conns.all.First()
		for at := gap; at <= 5*sec; at += gap {
			s.run(gap)
			if s.Traffic(busy); at == sec {
				s.ask("new")
			}
		}
		s.run(time.Minute)
		s.expect("close", closes)
	}
}

func TestBeingServedEndsANewcomersProtection(t *testing.T) {
	s := newScene(t, slots(1))
	s.host("visitor").maxLeases = 8
	s.arrive("visitor")
	s.start()
	s.ask("new")
	s.run(100 * ms)
	s.Served(s.conns.all.First())
	s.run(sec)
	s.expect("close", "100ms close visitor#1 evicted")
}

func TestVictimThatProvesBusyIsReplacedByTheNext(t *testing.T) {
	s := newScene(t, slots(2))
	s.answerReclaims("busy")
	s.host("busy").maxLeases = 8
	s.use("busy", "silent")
	s.start()
	s.lease("new")
	s.expect("close connect", "0s close silent#2 evicted", "0s connect new#3")
}

func TestBytesPostponeTheEvictionOfAParkedLease(t *testing.T) {
	s := newScene(t, slots(1))
	s.answerReclaims("")
	parked := s.lease("a")
	s.start()
	s.Park(parked.Conn, parked.Lease)
	s.Traffic(parked.Conn)
	s.lease("b")
	s.expect("close flush", "2s close a#1 evicted", "2s flush a#1")
}

func TestParkedLeaseIsNoLeak(t *testing.T) {
	s := newScene(t, func(c *Config) { c.LeakAfter = sec })
	parked := s.lease("a")
	s.start()
	s.Park(parked.Conn, parked.Lease)
	s.run(time.Minute)
	s.Unpark(parked.Conn, parked.Lease)
	s.run(time.Minute)
	s.expect("leak", "1m1s leak a#1")
}

func TestSlowHandshakeThatIsMovingIsNotDisplaced(t *testing.T) {
	s := newScene(t, maxInbound(1))
	s.answerReclaims("slow")
	s.host("slow").handshake.takes = 5 * sec
	s.arrive("slow", "in")
	s.run(time.Minute)
	s.expect("close", "6s close slow#1 evicted")
}
