package pool

import (
	"testing"
	"time"
)

func leakAfter(d time.Duration) func(*Config) { return func(c *Config) { c.LeakAfter = d } }

func TestTurningOnLeakAfterCoversTheLeasesThatAreOut(t *testing.T) {
	s := newScene(t)
	s.lease("old")
	s.use("idle")
	s.run(10 * sec)
	young, returned := s.lease("young"), s.lease("returned")
	s.run(2 * sec)
	s.start()
	due := young.Conn.leasedAt + 5*sec - s.clock.Now
	s.reconfigure(leakAfter(5 * sec))
	returned.release()
	s.run(time.Minute)
	s.reconfigure(leakAfter(sec))
	s.expect("leak", "0s leak old#1", due.String()+" leak young#3")
}

func TestAChangedLeakAfterAppliesToTrackedLeases(t *testing.T) {
	s := newScene(t, leakAfter(5*sec))
	s.lease("a")
	s.start()
	s.reconfigure(leakAfter(0))
	s.run(10 * sec)
	s.reconfigure(leakAfter(time.Hour))
	s.reconfigure(leakAfter(20 * sec))
	s.run(2 * time.Hour)
	s.expect("leak", "20s leak a#1")
}

func TestOnlyTheSharedLeaseThatStaysIsALeak(t *testing.T) {
	s := newScene(t)
	s.host("a").maxLeases = 100
	s.lease("a")
	var others []*call
	for range 40 {
		others = append(others, s.lease("a"))
	}
	s.start()
	s.reconfigure(leakAfter(5 * sec))
	others = append(others, s.lease("a"))
	for _, c := range others {
		c.release()
	}
	s.run(time.Minute)
	s.expect("leak", "5s leak a#1")
}

func TestTimeSpentParkedIsNoLeak(t *testing.T) {
	s := newScene(t)
	parked, resumed, later := s.lease("parked"), s.lease("resumed"), s.lease("later")
	for _, c := range []*call{parked, resumed, later} {
		s.Park(c.Conn, c.Lease)
	}
	s.run(time.Minute)
	s.start()
	s.Unpark(resumed.Conn, resumed.Lease)
	s.reconfigure(leakAfter(5 * sec))
	s.run(sec)
	s.Unpark(later.Conn, later.Lease)
	s.run(time.Minute)
	s.expect("leak", "5s leak resumed#2", "6s leak later#3")
}

func TestALostLeaseIsReportedOnce(t *testing.T) {
	s := newScene(t)
	early := s.lease("early")
	s.reconfigure(leakAfter(5 * sec))
	late := s.lease("late")
	s.start()
	for range 2 {
		s.ReportLeak(early.Conn, early.Lease, 0)
		s.ReportLeak(late.Conn, late.Lease, 0)
		s.run(time.Minute)
	}
	s.expect("leak", "0s leak early#1", "0s leak late#2")
}
