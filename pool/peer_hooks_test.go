package pool

import (
	"errors"
	"testing"
)

func hooked(s *scene, peer string, hooks Hooks) *Contact {
	c := s.host(peer).contact()
	c.Key, c.Hooks = "hooked", hooks
	return c
}

func eachHook(t *testing.T, test func(t *testing.T, hook Hooks)) {
	t.Run("Handshake", func(t *testing.T) { test(t, HookHandshake) })
	t.Run("Dial", func(t *testing.T) { test(t, HookDial) })
}

func TestFailedContactGivesWayOnlyToOneWithItsHooks(t *testing.T) {
	eachHook(t, func(t *testing.T, hook Hooks) {
		for _, configured := range []bool{false, true} {
			s := newScene(t)
			if configured {
				s.SetPeer("db", PeerConfig{Contact: s.host("db").contact()})
			}
			s.observe = func(a Action) {
				if a.Op == OpConnect {
					equal(s, "the hooks of a dial", a.Conn.Hooks(), hook)
				}
			}
			s.host("db").addrs = []outcome{refusing}
			s.submit(Waiter{Peer: "db", Contact: hooked(s, "db", hook)}).failsWith(errRefused)
			s.ask("db").failsWith(errRefused)
			s.host("db").addrs = []outcome{healthy}
			s.lease("db")
		}
	})
}

func TestHookRetiresWarmConnectionsThatLackIt(t *testing.T) {
	eachHook(t, func(t *testing.T, hook Hooks) {
		s := newScene(t)
		s.SetPeer("db", PeerConfig{Contact: s.host("db").contact(), Min: 2})
		held := s.lease("db")
		first := s.submit(Waiter{Peer: "db", Contact: hooked(s, "db", hook)})
		held.release()
		for _, c := range append(s.askMany("db", 2), first) {
			equal(s, "hooks", c.granted().Conn.Hooks(), hook)
		}
	})
}

func TestForgottenPeerIsNotDialledWithoutItsHooks(t *testing.T) {
	eachHook(t, func(t *testing.T, hook Hooks) {
		s := newScene(t, func(c *Config) { c.ContactCache = 0 })
		connect := func() { s.submit(Waiter{Peer: "db", Contact: hooked(s, "db", hook)}).granted().discard() }
		connect()
		for range 2 {
			c := s.ask("db")
			c.await()
			equal(s, "the checkout has lost its hooks", c.Failure != nil && errors.Is(c.Failure.Cause, errHooksLost), true)
		}
		connect()
		s.RemovePeer("db")
		equal(s, "hooks after RemovePeer", s.lease("db").Conn.Hooks(), 0)
	})
}

func TestPlainContactEndsADialButNotAHandshake(t *testing.T) {
	s := newScene(t)
	plain := Waiter{Peer: "db", Contact: s.host("db").contact()}
	first, second := s.submit(Waiter{Peer: "db", Contact: hooked(s, "db", HookDial|HookHandshake)}), s.submit(plain)
	equal(s, "hooks of the checkout that brought them", first.granted().Conn.Hooks(), HookDial|HookHandshake)
	equal(s, "hooks of one that waited beside it", second.granted().Conn.Hooks(), HookDial|HookHandshake)
	equal(s, "hooks of a later one", s.submit(plain).granted().Conn.Hooks(), HookHandshake)
}
