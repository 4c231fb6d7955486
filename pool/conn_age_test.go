package pool

import (
	"testing"
	"time"
)

func idleTimeout(d time.Duration) func(*Config) { return func(c *Config) { c.IdleTimeout = d } }
func maxLifetime(d time.Duration) func(*Config) { return func(c *Config) { c.MaxLifetime = d } }

func TestIdleTimeoutCountsFromLastRelease(t *testing.T) {
	s := newScene(t, idleTimeout(10*sec))
	s.use("a")
	s.start()
	s.run(9 * sec)
	held := s.lease("a")
	s.run(21 * sec)
	held.release()
	s.run(time.Hour)
	s.expect("close", "40s close a#1 idle_timeout")
}

func TestPunchedConnectionsDoNotAge(t *testing.T) {
	s := newScene(t, idleTimeout(sec), maxLifetime(sec))
	s.adoptPunched("p")
	s.run(time.Hour)
	s.expect("close")
}

func TestLifetimeWaitsForTheLease(t *testing.T) {
	s := newScene(t, maxLifetime(10*sec))
	held := s.lease("a")
	s.start()
	s.run(time.Minute)
	held.release()
	s.expect("close", "1m0s close a#1 max_lifetime")
}

func TestLifetimesOfConnectionsOpenedTogetherSpreadOut(t *testing.T) {
	s := newScene(t, maxLifetime(100*sec), func(c *Config) { c.MaxConnecting = 50 })
	for range 50 {
		s.work("a", 100*ms, always)
	}
	s.run(110 * sec)
	closes := s.lines("close")
	equal(s, "closes", len(closes), 50)
	between(s, "the first", closes[0].at, 80*sec, 83*sec)
	between(s, "the middle one", closes[25].at, 86*sec, 94*sec)
	between(s, "the last", closes[49].at, 97*sec, 101*sec)
}

func TestMinimumIsWarmedInParallelAndReplaced(t *testing.T) {
	s := newScene(t)
	s.SetPeer("a", PeerConfig{Min: 3})
	s.run(sec)
	s.lease("a").discard()
	s.run(sec)
	s.expect("connect", "0s connect a#1", "0s connect a#2", "10ms connect a#3", "1s connect a#4")
}

func TestIdleTimeoutStopsAtMinimum(t *testing.T) {
	s := newScene(t, idleTimeout(10*sec))
	s.SetPeer("a", PeerConfig{Min: 2})
	calls := s.askMany("a", 3)
	s.run(sec)
	s.start()
	for _, c := range calls {
		c.release()
	}
	s.run(time.Hour)
	s.expect("connect close", "10s close a#1 idle_timeout")
}

func TestMinimumsAboveCapCauseNoChurnAndLoseToCheckout(t *testing.T) {
	s := newScene(t, slots(3), idleTimeout(10*sec))
	s.SetPeer("a", PeerConfig{Min: 2})
	s.SetPeer("b", PeerConfig{Min: 2})
	s.run(time.Hour)
	equal(s, "dials", len(s.lines("connect")), 3)
	s.expect("close")
	s.start()
	s.lease("c")
	s.run(time.Hour)
	s.expect("connect close", "0s close a#1 evicted", "0s connect c#4")
}

func TestWarmingDeadPeerDoesNotSpin(t *testing.T) {
	s := newScene(t)
	s.host("a").addrs[0] = outcome{err: errRefused, fault: FaultPermanent}
	s.SetPeer("a", PeerConfig{Min: 1})
	s.run(time.Minute)
	between(s, "tries in a minute", len(s.lines("connect")), 10, 61)
}

func TestLeaseHeldTooLongIsReportedOnce(t *testing.T) {
	s := newScene(t, func(c *Config) { c.LeakAfter = 5 * sec })
	s.use("a")
	s.start()
	s.run(sec)
	s.lease("a")
	s.run(time.Hour)
	s.expect("leak close", "6s leak a#1")
}

func TestOnlyPunchedDatagramsNeedKeepAlivesFromThePool(t *testing.T) {
	s := newScene(t, func(c *Config) { c.KeepAlive = 15 * sec })
	s.host("direct").datagram, s.host("stream").punched = true, true
	s.host("p").punched, s.host("p").datagram = true, true
	s.use("direct", "stream", "p")
	s.start()
	s.run(40 * sec)
	s.expect("keepalive", "15s keepalive p#3", "30s keepalive p#3")
}

func TestIdlePoolHasNoDeadline(t *testing.T) {
	s := newScene(t, slots(2), func(c *Config) { c.KeepAlive, c.CheckoutTimeout = 15*sec, 120*sec })
	s.use("a", "b", "c")
	_, wakes := s.NextDeadline()
	equal(s, "the pool wakes", wakes, false)
}

func TestIdleTimeoutClosesEveryConnectionThatWentIdleAtTheMinimum(t *testing.T) {
	s := newScene(t, idleTimeout(10*sec))
	s.SetPeer("a", PeerConfig{Min: 2})
	first, second := s.lease("a"), s.lease("a")
	for _, c := range s.askMany("a", 2) {
		s.Cancel(&c.waiter, ErrTimeout)
	}
	first.release()
	second.release()
	s.start()
	s.run(sec)
	s.askMany("a", 2)
	s.run(time.Hour)
	s.expect("close", "10s close a#1 idle_timeout", "10s close a#2 idle_timeout")
}

func TestShorterKeepAliveAppliesToOpenPunchedDatagrams(t *testing.T) {
	s := newScene(t, func(c *Config) { c.KeepAlive = time.Hour })
	s.host("p").punched, s.host("p").datagram = true, true
	s.use("p")
	s.start()
	s.reconfigure(func(c *Config) { c.KeepAlive = 15 * sec })
	s.run(40 * sec)
	s.expect("keepalive", "15s keepalive p#1", "30s keepalive p#1")
}

func TestWarmingWithoutDescriptorsShedsNothing(t *testing.T) {
	s := newScene(t)
	s.use("idle")
	s.host("a").addrs[0] = outcome{err: errLocal, fault: FaultDescriptors}
	s.start()
	s.SetPeer("a", PeerConfig{Min: 1})
	s.run(time.Minute)
	equal(s, "connections shed", s.Stats().ClosesByReason["shed"], 0)
	between(s, "tries in a minute", len(s.lines("connect")), 10, 61)
	s.host("a").addrs[0] = healthy
	s.run(2 * sec)
	equal(s, "warm connections", s.PeerStats("a").Idle, 1)
}
