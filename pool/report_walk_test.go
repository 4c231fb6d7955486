package pool

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"testing"
)

func TestAWalkMeetsOnceWhateverStaysWhileOthersComeAndGo(t *testing.T) {
	for seed := range uint64(50) {
		rng := rand.New(rand.NewPCG(seed, 0))
		s := newScene(t, slots(20), func(c *Config) { c.ContactCache = 5 })
		churn := func() {
			name := fmt.Sprint("p", rng.IntN(30))
			switch rng.IntN(4) {
			case 0:
				s.RemovePeer(name)
				s.settle()
			case 1:
				s.lease(name).discard()
			default:
				first, second := s.lease(name), s.lease(name)
				first.release()
				second.release()
			}
		}
		for range 40 {
			churn()
		}
		peers, conns := maps.Clone(s.peers.byName), map[*Conn]bool{}
		for c := range s.conns.all.All() {
			conns[c] = true
		}

		w, metPeers, metConns := s.StartWalk(), map[string]int{}, map[*Conn]int{}
		for p, ok := w.NextPeer(); ok; p, ok = w.NextPeer() {
			metPeers[p.Name]++
			equal(s, "meetings with "+p.Name, metPeers[p.Name], 1)
			equal(s, p.Name+" is still known", s.peers.byName[p.Name] != nil, true)
			churn()
			for c, ok := w.NextConn(); ok; c, ok = w.NextConn() {
				metConns[c.Conn]++
				equal(s, "its peer", c.Conn.Peer(), p.Name)
				equal(s, "it is closed", c.Conn.state == stateClosed, false)
				churn()
			}
		}
		w.End()

		for name, p := range peers {
			if s.peers.byName[name] == p {
				equal(s, "meetings with "+name, metPeers[name], 1)
			}
		}
		for c := range conns {
			if c.state != stateClosed {
				equal(s, "meetings with a connection", metConns[c], 1)
			}
		}
		equal(s, "walks", s.report.walks, 0)
	}
}
