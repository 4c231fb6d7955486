package pool

import "testing"

func TestALongLineMovesWithoutAdvancingItsPeer(t *testing.T) {
	for stage, limit := range map[string]func(*Config){"slot": slots(2), "peer_limit": perPeer(2)} {
		s := newScene(t, limit)
		calls := s.askMany("a", 10)
		calls[0].granted()
		calls[1].granted()
		for i := range 20 {
			s.Release(calls[i].Conn, calls[i].Lease)
			if i > 0 { // the first shows that the peer is not stuck
				equal(s, "work after a release", len(s.peers.marked) > 0 || s.unsettled, false)
			}
			s.settle()
			equal(s, "the next in line is served", calls[i+2].Conn, calls[i].Conn)
			equal(s, "waiting", s.Stats().WaitingByStage[stage], 7)

			next := &call{s: s, waiter: Waiter{Peer: "a"}}
			next.waiter.Data = func(a Action) { next.Action = a }
			s.Checkout(&next.waiter)
			equal(s, "work after a checkout", len(s.peers.marked) > 0 || s.unsettled, false)
			equal(s, "waiting", s.Stats().WaitingByStage[stage], 8)
			calls = append(calls, next)
		}
	}
}

func TestAnUrgentWaiterInALongLineHastensTheEndOfAStalledDial(t *testing.T) {
	s := newScene(t, slots(3))
	s.lease("a")
	s.lease("a")
	// One slow success makes a stalled dial worth waiting for, for a stall time.
	s.host("slow").addrs[0].takes = 500 * ms
	s.use("slow")
	s.host("silent").addrs[0] = silent
	s.ask("silent")
	s.run(100 * ms)
	s.start()
	s.askMany("a", 4)
	s.askWithin("a", 100*ms)
	s.run(20 * ms)
	s.expect("close", "10ms close silent#4 displaced")
}
