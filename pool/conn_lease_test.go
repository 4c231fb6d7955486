package pool

import (
	"testing"
	"time"
)

func TestMaxLeasesCanRiseAndFall(t *testing.T) {
	s := newScene(t, perPeer(1))
	s.host("a").maxLeases = 2
	calls := s.askMany("a", 5)
	conn := calls[0].granted().Conn
	s.SetMaxLeases(conn, 4)
	equal(s, "leases after a rise", len(s.lines("grant")), 4)
	s.SetMaxLeases(conn, 1)
	for _, c := range calls[:3] {
		c.release()
	}
	equal(s, "leases after a fall", len(s.lines("grant")), 4)
	calls[3].release()
	equal(s, "leases once there is room", len(s.lines("grant")), 5)
}

func TestConnectionsOwnIdleTimeoutCanOnlyShortenThePools(t *testing.T) {
	s := newScene(t, idleTimeout(10*sec))
	s.SetPeer("pinned", PeerConfig{Pinned: true})
	leases := []*call{s.lease("short"), s.lease("long"), s.lease("pinned")}
	s.start()
	for i, d := range []time.Duration{2 * sec, time.Minute, 30 * sec} {
		s.SetIdleTimeout(leases[i].Conn, d)
	}
	s.run(5 * sec)
	for _, c := range leases {
		c.release()
	}
	s.run(time.Hour)
	s.expect("close", "7s close short#1 idle_timeout", "15s close long#2 idle_timeout", "35s close pinned#3 idle_timeout")
}

func TestALeakIsReportedOnce(t *testing.T) {
	s := newScene(t, func(c *Config) { c.LeakAfter = 10 * sec })
	early, late := s.lease("early"), s.lease("late")
	s.start()
	s.ReportLeak(early.Conn, early.Lease, 0)
	s.run(time.Minute)
	s.ReportLeak(late.Conn, late.Lease, 0)
	s.expect("leak", "0s leak early#1", "10s leak late#2")
}
