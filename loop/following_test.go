package loop_test

import (
	"context"
	"errors"
	"net"
	"strings"
	"testing"

	"github.com/berth/berth/loop"
)

func (r *rig) connectTagged(c loop.Contact) *loop.Conn {
	r.t.Helper()
	c.Follows = []string{"plain"}
	return r.granted(r.send(loop.Request{Peer: "tagged", Contact: &c}))
}

func marking(mark string) loop.Handshake {
	return func(_ context.Context, link loop.Link) (loop.Link, error) {
		link.Value = mark
		return link, nil
	}
}

func TestConfiguredAddressesCombineWithTheLatestHandshake(t *testing.T) {
	r, s := start(t, capped(4)), echoServer(t)
	check(t, r.SetPeer(t.Context(), "plain", loop.PeerConfig{Addrs: s.contact().Addrs}))
	for _, mark := range []string{"first", "second"} {
		c := r.connectTagged(loop.Contact{Addrs: []string{"127.0.0.1:1"}, Handshake: marking(mark)})
		equal(t, "the address", c.RemoteAddr().String(), s.contact().Addrs[0])
		equal(t, "the handshake", c.Value(), any(mark))
		c.Close()
	}
}

func TestDialIsToldTheConfiguredContact(t *testing.T) {
	r, s := start(t, capped(4)), echoServer(t)
	contact := loop.Contact{Dial: func(ctx context.Context) (loop.Link, error) {
		to, configured := loop.ConfiguredContact(ctx)
		conn, err := net.Dial("tcp", s.contact().Addrs[0])
		return loop.Link{Conn: conn, Value: configured && to.Addrs[0] == "127.0.0.1:1"}, err
	}}
	c := r.connectTagged(contact)
	equal(t, "told without settings", c.Value(), any(false))
	c.Release()
	check(t, r.SetPeer(t.Context(), "plain", loop.PeerConfig{Addrs: []string{"127.0.0.1:1"}}))
	equal(t, "told with them", r.connectTagged(contact).Value(), any(true))
}

func TestCloseIdleReachesAGroup(t *testing.T) {
	r, s := start(t, capped(4)), echoServer(t)
	contact := s.contact()
	contact.Groups = []string{"group"}
	r.connectTagged(contact).Release()
	check(t, r.CloseIdle(t.Context(), "group"))
	s.untilEnded(1)
}

func TestBadTermsAreRefused(t *testing.T) {
	r := start(t, capped(4))
	for cause, c := range map[string]loop.Contact{
		"Max is -1":      {Max: -1},
		"name is empty":  {Follows: []string{""}},
		"the limit is 8": {Groups: make([]string, 9)},
	} {
		_, err := r.Connect(t.Context(), "a", c)
		if _, typed := errors.AsType[*loop.CheckoutError](err); !typed || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want %q", err, cause)
		}
	}
}
