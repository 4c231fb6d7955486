package pool

import (
	"testing"
	"time"
)

func TestEvictedDirectPeerIsRedialledFromCache(t *testing.T) {
	s := newScene(t, slots(1))
	s.use("resolved")
	s.submit(Waiter{Peer: "supplied", Contact: s.host("supplied").contact()}).granted().release()
	s.start()
	s.use("resolved", "supplied")
	s.expect("resolve connect", "0s connect resolved#3", "10ms connect supplied#4")
}

func TestEvictedPunchedPeerIsResolvedAgain(t *testing.T) {
	s := newScene(t, slots(1))
	s.host("p").punched, s.host("q").punched = true, true
	s.use("p", "q")
	equal(s, "cached contacts", s.Stats().CachedContacts, 0)
	s.start()
	s.use("p")
	s.expect("resolve", "0s resolve p")
}

func TestFullCacheDropsLeastRecentlyUsedContact(t *testing.T) {
	s := newScene(t, slots(1), func(c *Config) { c.ContactCache = 2 })
	s.use("a", "b", "c", "a", "d")
	equal(s, "peers with any state", s.Stats().Peers, 3)
	s.start()
	s.use("c", "a", "b")
	s.expect("resolve", "20ms resolve b")
}

func TestCachedContactThatFailsIsResolvedAfresh(t *testing.T) {
	s := newScene(t, slots(1), noBackoff)
	s.use("a", "b")
	s.host("a").addrs[0] = refusing
	s.start()
	c := s.ask("a")
	s.host("a").addrs[0] = healthy
	c.granted()
	s.expect("resolve connect", "0s connect a#3", "10ms resolve a", "10ms connect a#4")
}

// outage has a whole series fail at a contact that a caller gave.
func (s *scene) outage(peer string) (supplied *Contact) {
	supplied = &Contact{Key: "supplied", Endpoints: literals(1)}
	s.host(peer).addrs[0] = refusing
	s.submit(Waiter{Peer: peer, Contact: supplied}).failsWith(errRefused)
	s.expect("resolve")
	s.run(time.Hour)
	s.start()
	return supplied
}

func TestSuppliedContactOutlivesOutages(t *testing.T) {
	s := newScene(t, noBackoff)
	s.host("a").resolve = hopeless
	supplied := s.outage("a")
	s.ask("a").failsWith(errRefused)
	equal(s, "tries", len(s.lines("connect")), 4)
	s.host("a").addrs[0] = healthy
	equal(s, "contact", s.lease("a").Conn.Contact(), supplied)
}

func TestSuppliedContactThatStaysDeadGivesWayToTheResolver(t *testing.T) {
	s := newScene(t, noBackoff)
	s.outage("a")
	c := s.ask("a")
	s.host("a").addrs[0] = healthy
	c.granted().discard()
	equal(s, "contact", s.lease("a").Conn.Contact().Key, "a@0")
	s.expect("resolve connect", "0s connect a#5", "10ms resolve a", "10ms connect a#6", "20ms connect a#7")
}

func TestUnchangedReconfigureKeepsASuppliedContact(t *testing.T) {
	s := newScene(t)
	configure := func(c *Config) { c.Peers = []NamedPeer{{"a", PeerConfig{Contact: s.host("a").contact()}}} }
	s.reconfigure(configure)
	supplied := &Contact{Key: "supplied", Endpoints: literals(1)}
	s.submit(Waiter{Peer: "a", Contact: supplied}).granted()
	s.reconfigure(configure)
	equal(s, "contact", s.ContactOf("a"), supplied)
}

func TestAddressesAreReusedForDNSTTL(t *testing.T) {
	s := newScene(t)
	s.host("a").byName = true
	for range 3 {
		s.ask("a")
		s.run(20 * sec)
	}
	s.expect("resolve lookup", "0s resolve a", "0s lookup a", "40s lookup a")
}

func TestTrafficFollowsMovedNameWithinLifetimePlusTTL(t *testing.T) {
	t.Parallel()
	const lifetime, ttl = 10 * sec, 30 * sec
	for _, moveAt := range []time.Duration{sec, 29 * sec, 45 * sec} {
		s := newScene(t, func(c *Config) { c.MaxLifetime, c.DNSTTL = lifetime, ttl })
		s.host("a").byName = true
		var lastAtOld, lastAtNew time.Duration
		for range 5 {
			s.work("a", 20*ms, func(c *Conn) bool {
				if c.Contact().Endpoints[0].IP == someIPs(1)[0] {
					lastAtOld = s.clock.Now
				} else {
					lastAtNew = s.clock.Now
				}
				return true
			})
		}
		s.run(moveAt)
		s.host("a").moves++
		s.run(2 * time.Minute)
		between(s, "the last lease at the old address", lastAtOld, moveAt-sec, moveAt+lifetime+ttl)
		between(s, "the last lease at the new one", lastAtNew, s.clock.Now-sec, s.clock.Now)
	}
}

func TestResolverMayCheckOutWhileItHoldsTheLastPermit(t *testing.T) {
	s := newScene(t, func(c *Config) { c.MaxResolving = 1 })
	s.host("a").resolve = silent
	s.ask("a")
	s.ask("b")
	s.submit(Waiter{Peer: "directory", Nested: true}).granted()
	s.expect("resolve grant", "0s resolve a", "0s resolve directory", "10ms grant directory#1")
}
