package pool

import (
	"testing"
	"time"
)

func TestCheckedOutEventNamesTheStageThatTookLongest(t *testing.T) {
	// failOnce makes a checkout of peer a whose first try alone goes wrong.
	failOnce := func(s *scene, spoil func(*host)) {
		a := s.host("a")
		spoil(a)
		s.ask("a")
		s.run(20 * ms)
		a.addrs[0], a.handshake, a.resolve = healthy, outcome{}, outcome{}
	}
	for name, c := range map[string]struct {
		play func(*scene)
		want Stage
	}{
		"a silent first try": {func(s *scene) { failOnce(s, func(h *host) { h.addrs[0] = silent }) }, StageConnect},
		"a hung handshake":   {func(s *scene) { failOnce(s, func(h *host) { h.handshake = silent }) }, StageHandshake},
		"a hung Resolver":    {func(s *scene) { failOnce(s, func(h *host) { h.resolve = silent }) }, StageResolve},
		"a quick refusal":    {func(s *scene) { failOnce(s, func(h *host) { h.addrs[0] = refusing }) }, StageBackoff},
		"a full pool, then a quick refusal": {func(s *scene) {
			held := s.lease("b")
			s.lease("b")
			s.ask("a")
			s.run(5 * sec)
			s.host("a").addrs[0] = refusing
			held.release()
			s.host("a").addrs[0] = healthy
		}, StageSlot},
		"a full pool, then a release that beats the dial": {func(s *scene) {
			own, other := s.lease("a"), s.lease("b")
			s.ask("a")
			s.run(5 * sec)
			other.release()
			s.run(ms)
			own.release()
		}, StageSlot},
		"a full pool, then a release during the back-off": {func(s *scene) {
			own, other := s.lease("a"), s.lease("b")
			s.ask("a")
			s.run(5 * sec)
			s.host("a").addrs[0] = refusing
			other.release()
			s.run(20 * ms)
			own.release()
		}, StageSlot},
		"a burst behind max_connecting": {func(s *scene) {
			s.reconfigure(slots(8))
			s.askMany("a", 8)
		}, StagePermit},
		"a long queue for connections that are each used once": {func(s *scene) {
			s.reconfigure(perPeer(1))
			for _, c := range s.askMany("a", 10) {
				c.granted()
				s.run(ms)
				c.discard()
			}
		}, StagePeerLimit},
		"a release that beats a slow dial": {func(s *scene) {
			own := s.lease("a")
			s.host("a").addrs[0] = silent
			s.ask("a")
			s.run(5 * sec)
			own.release()
		}, StageConnect},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, slots(2))
			s.report.detail = DetailCheckouts
			var got Stage
			s.observe = func(a Action) {
				if a.Event != nil && a.Event.Type == EventCheckedOut {
					got = a.Event.Stage
				}
			}
			c.play(s)
			s.run(time.Minute)
			equal(s, "waiters", s.Stats().Waiting, 0)
			equal(s, "stage", got, c.want)
		})
	}
}

func TestDisplacedPeerBesideFreeSlotsWaitsForAPermit(t *testing.T) {
	s := newScene(t, maxDials(4))
	names := []string{"w", "x", "y", "z"}
	for _, name := range names {
		s.host(name).addrs[0] = silent
		s.ask(name)
	}
	s.lease("a")
	waiting := map[Stage]int{}
	for _, name := range names {
		waiting[s.PeerStats(name).Stage]++
	}
	equal(s, "waiting to connect", waiting[StageConnect], 3)
	equal(s, "waiting for a permit", waiting[StagePermit], 1)
}
