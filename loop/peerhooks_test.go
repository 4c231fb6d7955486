package loop_test

import (
	"context"
	"testing"

	"github.com/berth/berth/loop"
)

// sealed gives c a handshake that leaves its mark in Value.
func sealed(c loop.Contact) loop.Contact {
	c.Handshake = func(_ context.Context, link loop.Link) (loop.Link, error) {
		link.Value = "sealed"
		return link, nil
	}
	return c
}

func TestHandshakeFollowsAPeerToItsConfiguredAddress(t *testing.T) {
	t.Parallel()
	r := start(t, capped(2))
	r.set("db", loop.PeerConfig{Addrs: []string{echoServer(t).addr}})
	_, err := r.Connect(within(t, patience), "db", sealed(loop.Contact{Addrs: []string{refusingAddr(t)}}))
	wantFailure(t, err, nil)
	equal(t, "Value", r.checkout("db").Value(), "sealed")
}

func TestConnectWithAHandshakeGetsNoPlainConnection(t *testing.T) {
	t.Parallel()
	s := echoServer(t)
	for _, uses := range []int{1, 100} { // the second leaves the connection with the handle
		db := start(t, capped(2)).Peer("db")
		for range uses {
			c, err := db.Connect(t.Context(), s.contact())
			check(t, err)
			c.Release()
		}
		c, err := db.Connect(t.Context(), sealed(s.contact()))
		check(t, err)
		equal(t, "Value", c.Value(), "sealed")
	}
}

func TestCheckoutOfAForgottenPeerNamesTheLostHandshake(t *testing.T) {
	t.Parallel()
	cfg, s := capped(2), echoServer(t)
	cfg.ContactCache = 0
	r := start(t, cfg)
	c, err := r.Connect(t.Context(), s.addr, sealed(s.contact()))
	check(t, err)
	c.Close()
	r.untilOpen(0)
	wantText(t, r.fails(s.addr, nil), "Handshake", "contact_cache")
}

func TestNewAddressesDoNotEndAForgottenHandshake(t *testing.T) {
	t.Parallel()
	cfg, s := capped(2), echoServer(t)
	cfg.ContactCache = 0
	r := start(t, cfg)
	c, err := r.Connect(t.Context(), "db", sealed(s.contact()))
	check(t, err)
	c.Close()
	r.untilOpen(0)
	_, err = r.Connect(t.Context(), "db", s.contact())
	wantText(t, err, "Handshake", "RemovePeer")
	check(t, r.RemovePeer(t.Context(), "db"))
	_, err = r.Connect(t.Context(), "db", s.contact())
	check(t, err)
}
