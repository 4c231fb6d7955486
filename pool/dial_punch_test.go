package pool

import "testing"

// punchSilently starts a punch to two addresses that never answer.
func (s *scene) punchSilently(peer string) {
	s.host(peer).punched, s.host(peer).addrs = true, []outcome{silent, silent}
	s.ask(peer)
}

func TestPunchEvictsOnePunchedConnectionAndMakesDoWithItsSlot(t *testing.T) {
	for _, policy := range []func(*Config){func(*Config) {}, balanced} {
		s := newScene(t, slots(4), policy)
		s.adoptPunched("a", "b", "c", "d")
		s.start()
		s.punchSilently("p")
		s.run(5 * sec)
		s.expect("close", "0s close a#1 evicted")
		equal(s, "its slots", s.peers.byName["p"].dials.First().Slots(), 1)
	}
}

func TestPunchTakesFurtherSlotsAsTheyAreToBeHad(t *testing.T) {
	s := newScene(t, slots(6))
	s.adoptPunched("kept")
	s.use("a")
	b, c, d := s.lease("b"), s.lease("c"), s.lease("d")
	s.start()
	s.punchSilently("p")
	punch := s.peers.byName["p"].dials.First()
	equal(s, "slots with one free and one idle", punch.Slots(), 2)
	b.release()
	c.release()
	d.release()
	s.run(sec)
	equal(s, "slots once more are idle", punch.Slots(), 4)
	equal(s, "direct evictions", s.Stats().EvictedDirect, 3)
	equal(s, "punched evictions", s.Stats().EvictedPunched, 0)
}

func TestPunchLeavesTheSlotThatAQueuedPeerNeeds(t *testing.T) {
	s := newScene(t, slots(2), maxDials(1))
	held := s.lease("a")
	s.punchSilently("p")
	s.ask("queued")
	held.release()
	s.run(sec / 2)
	equal(s, "its slots", s.peers.byName["p"].dials.First().Slots(), 1)
}

func TestPunchThatConnectsGivesUpTheSlotsThatItWasPromised(t *testing.T) {
	s := newScene(t, slots(3))
	s.host("p").punched, s.host("a").closeTakes = true, sec
	s.use("a")
	s.lease("p")
	s.run(2 * sec)
	equal(s, "slots afterwards", s.Stats().Open, 1)
}

func TestResolverIsToldOfTheLastContactThatFailedInTheSeries(t *testing.T) {
	s := newScene(t)
	h := s.host("p")
	h.addrs[0] = refusing
	var told []string
	s.observe = func(a Action) {
		if a.Op != OpResolve {
			return
		}
		key := "none"
		if a.Job.Failed != nil {
			key = a.Job.Failed.Key
			equal(s, "its error", a.Job.FailedErr, errRefused)
		}
		told = append(told, key)
		h.moves++
	}
	for range 2 {
		s.ask("p")
		s.run(60 * sec)
	}
	equal(s, "contacts", [5]string(told), [5]string{"none", "p@1", "p@2", "p@3", "none"})
}
