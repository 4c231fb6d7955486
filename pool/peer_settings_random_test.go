package pool

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"
)

// Whatever order they come in, a leader's latest settings must govern each lease of
// its followers, and nothing of them may outlast their removal.
func TestFollowersKeepUpWithRandomChanges(t *testing.T) {
	followers := []string{"tagged", "other"}
	for seed := range uint64(100) {
		rng, s := rand.New(rand.NewPCG(seed, 0)), newScene(t, slots(4), func(c *Config) { c.ContactCache = int(seed % 3) })
		given := map[string]*Contact{"tagged": following(0), "other": following(2)}
		var (
			leader PeerConfig
			calls  []*call
		)
		ask := func(name string) *call {
			return s.submit(Waiter{Peer: name, Contact: given[name], Deadline: s.clock.Now + time.Minute})
		}
		finish := func() {
			for ; len(calls) > 0; calls = calls[1:] {
				if calls[0].await(); calls[0].Op == OpGrant {
					calls[0].release()
				}
			}
		}
		for range 100 {
			name := followers[rng.IntN(2)]
			switch rng.IntN(12) {
			case 0:
				leader = PeerConfig{Min: rng.IntN(2), Max: rng.IntN(3), Paused: rng.IntN(4) == 0}
				if key := rng.IntN(3); key > 0 {
					leader.Contact = &Contact{Key: fmt.Sprint(key), Endpoints: literals(1)}
				}
				s.SetPeer("plain", leader)
			case 1:
				leader = PeerConfig{}
				s.RemovePeer("plain")
			case 2:
				s.RemovePeer(name)
			case 3:
				s.Clear("group", false, false)
			case 4:
				s.CloseIdle("group")
			case 5:
				s.run(time.Duration(rng.IntN(20)) * ms)
			case 6:
				finish()
			case 7, 8:
				finish()
				if leader.Paused {
					ask(name).failsWith(ErrPaused)
					break
				}
				c, want := ask(name).granted(), "given"
				if leader.Contact != nil {
					want = leader.Contact.Key
				}
				equal(s, fmt.Sprint("seed ", seed, ": the contact"), c.Conn.Contact().Key, want)
				if leader.Max > 0 {
					between(s, fmt.Sprint("seed ", seed, ": connections"), c.Conn.peer.count.reusable, 1, leader.Max)
				}
				c.release()
			default:
				calls = append(calls, ask(name))
			}
			s.settle()
		}
		finish()
		for _, name := range append(followers, "plain", "group") {
			s.RemovePeer(name)
		}
		s.run(time.Hour)
		equal(s, fmt.Sprint("seed ", seed, ": what is left"), len(s.peers.byName)+len(s.peers.groups)+s.slots.open, 0)
	}
}
