package pool

import (
	"fmt"
	"testing"
	"time"

	"github.com/berth/berth/pool/internal/sample"
)

// learn teaches the pool that dials take d, and leaves it empty.
func (s *scene) learn(d time.Duration) {
	s.t.Helper()
	s.host("teacher").addrs[0].takes = d
	s.lease("teacher").discard()
	s.RemovePeer("teacher")
	s.start()
}

func (s *scene) askSilent(n int) {
	for i := range n {
		name := fmt.Sprint("silent", i)
		s.host(name).addrs[0] = silent
		s.ask(name)
	}
}

func TestStallTimeIsLearntFromGoodDials(t *testing.T) {
	for dial, stall := range map[time.Duration]time.Duration{ms: sample.MinStall, 200 * ms: 300 * ms, 2 * sec: 3 * sec} {
		s := newScene(t, maxDials(1))
		s.learn(dial)
		s.askSilent(1)
		s.lease("a")
		s.expect("close", fmt.Sprint(stall, " close silent0#2 displaced"))
	}
}

func TestAnEighthOfStalledTriesAreSparedForAWhile(t *testing.T) {
	s := newScene(t, maxDials(8))
	s.askSilent(8)
	// These want the permits, and never give way themselves.
	for i := range 7 {
		name := fmt.Sprint("pinned", i)
		s.host(name).addrs[0] = silent
		s.SetPeer(name, PeerConfig{Pinned: true})
		s.ask(name)
	}
	s.run(2 * sec)
	s.expect("close", "1s close silent1#2 displaced", "1s close silent2#3 displaced", "1s close silent3#4 displaced",
		"1s close silent4#5 displaced", "1s close silent5#6 displaced", "1s close silent6#7 displaced")
	s.run(3 * sec)
	equal(s, "protected after 5 s", s.classes.fallback.dials.permits.Protects(&s.conns.all.First().try.work.permit), false)
}

func TestAQuarterOfThePermitsMayStayStalled(t *testing.T) {
	s := newScene(t, maxDials(8))
	s.askSilent(2)
	s.run(10 * sec)
	for i := range 7 {
		s.ask(fmt.Sprint(i))
	}
	s.run(sec)
	s.expect("close")
	equal(s, "grants", len(s.lines("grant")), 7)
}

func TestLaterWaiterGetsAFreshTry(t *testing.T) {
	for name, c := range map[string]struct {
		limit func(*Config)
		want  []string
	}{
		"beside":               {perPeer(0), []string{"50ms connect a#3", "60ms close a#2 abandoned", "60ms grant a#3"}},
		"in place, at max":     {perPeer(1), []string{"1s close a#2 displaced", "1s connect a#3", "1.01s grant a#3"}},
		"in place, one permit": {func(c *Config) { c.MaxConnecting = 1 }, []string{"1s close a#2 displaced", "1s connect a#3", "1.01s grant a#3"}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, c.limit)
			s.learn(10 * ms)
			s.host("a").addrs[0] = silent
			s.askWithin("a", 20*ms).failsWith(ErrTimeout)
			s.host("a").addrs[0] = healthy
			s.lease("a")
			s.expect("connect close grant", append([]string{"0s connect a#2"}, c.want...)...)
		})
	}
}

func TestLaterWaiterGetsAFreshResolverCall(t *testing.T) {
	s := newScene(t)
	s.host("a").resolve = silent
	s.ask("a")
	s.run(100 * ms)
	s.host("a").resolve = outcome{}
	s.lease("a")
	s.expect("resolve cancel", "0s resolve a", "1s cancel a", "1s resolve a")
}

func TestSlowPeerWithOneConnectionOutlastsItsLaterWaiters(t *testing.T) {
	s := newScene(t, perPeer(1))
	s.learn(ms)
	s.host("a").handshake.takes = 3 * sec
	first := s.ask("a")
	for range 70 {
		s.run(100 * ms)
		s.ask("a")
	}
	first.granted()
	s.expect("connect grant", "0s connect a#2", "1s connect a#3", "3s connect a#4", "6.01s grant a#4")
}

func TestDeadPeerPausesLongerAfterEachLostTry(t *testing.T) {
	s := newScene(t)
	s.learn(100 * ms)
	s.host("a").addrs[0] = silent
	for range 700 {
		s.askWithin("a", sec)
		s.run(10 * ms)
	}
	s.expect("connect", "0s connect a#2", "10ms connect a#3", "160ms connect a#4", "460ms connect a#5",
		"1.06s connect a#6", "2.26s connect a#7", "4.66s connect a#8")
}
