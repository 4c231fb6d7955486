package loop_test

import (
	"context"
	"errors"
	"syscall"
	"testing"

	"github.com/berth/berth/loop"
)

func TestContactFromConnectOutlivesAnOutage(t *testing.T) {
	t.Parallel()
	addr, r := refusingAddr(t), start(t, capped(2))
	_, err := r.connect(addr)
	wantFailure(t, err, syscall.ECONNREFUSED)
	r.fails("db", syscall.ECONNREFUSED)
	serve(t, "tcp", addr, echoAll)
	r.use("db")
}

func TestRefusalIsReportedWhileALeaseGoesOn(t *testing.T) {
	t.Parallel()
	r := start(t, capped(2))
	_, err := r.connect(echoServer(t).addr)
	check(t, err)
	_, err = r.connect(refusingAddr(t))
	wantFailure(t, err, syscall.ECONNREFUSED)
}

func TestAddressThatBreaksTheHandshakeGoesToTheBack(t *testing.T) {
	t.Parallel()
	broken, sound := echoServer(t), echoServer(t)
	r := start(t, capped(4), loop.WithHandshake(func(_ context.Context, link loop.Link) (loop.Link, error) {
		if link.Conn.RemoteAddr().String() == broken.addr {
			return link, errors.New("not ready")
		}
		return link, nil
	}))
	for range 3 {
		c, err := r.connect(broken.addr, sound.addr)
		check(t, err)
		equal(t, "RemoteAddr", c.RemoteAddr().String(), sound.addr)
	}
	equal(t, "DialFailures", r.stats().DialFailures, 1)
}

func TestNamingTheDefaultNetworkRetiresNothing(t *testing.T) {
	t.Parallel()
	s, r := echoServer(t), start(t, capped(2))
	check(t, r.SetPeer(t.Context(), "db", loop.PeerConfig{Addrs: []string{s.addr}}))
	id := r.use("db")
	check(t, r.SetPeer(t.Context(), "db", loop.PeerConfig{Contact: &loop.Contact{Network: "tcp", Addrs: []string{s.addr}}}))
	equal(t, "connection", r.use("db"), id)
}
