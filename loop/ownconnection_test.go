package loop_test

import (
	"context"
	"net"
	"testing"

	"github.com/berth/berth/loop"
	"github.com/berth/berth/loop/internal/looptest"
)

func TestConnectNewMakesConnectionsThatCanBeLeasedOneByOne(t *testing.T) {
	s := echoServer(t)
	r := start(t, capped(2), withLink(func(link *loop.Link) { link.MaxLeases = 4 }))
	older, newer := looptest.Must(r.ConnectNew(t.Context(), "a", s.contact())), looptest.Must(r.ConnectNew(t.Context(), "a", s.contact()))
	older.Release()
	newer.Release()
	equal(t, "the peer's idle connections", r.peer("a").Idle, 2)

	again, _ := older.Again()
	equal(t, "the connection", again.ID(), older.ID())
	looptest.Must(r.Connect(t.Context(), "b", s.contact())).Release()
	looptest.Check(t, echo(again))
	_, ok := newer.Again()
	equal(t, "leased after its eviction", ok, false)
	again.Release()

	_, err := r.ConnectNew(t.Context(), "a", loop.Contact{Addrs: s.contact().Addrs, Max: 1})
	wantText(t, err, "Follows, Groups or Max")
}

func TestSetKindAndSetFavoredChangeWhoIsEvicted(t *testing.T) {
	s := echoServer(t)
	r := start(t, capped(3), s.forAll())
	punched, favored := r.checkout("punched"), r.checkout("favored")
	punched.Release()
	favored.Release()
	looptest.Check(t, punched.SetKind(loop.HolePunched))
	equal(t, "kind", punched.Kind(), loop.HolePunched)
	wantText(t, punched.SetKind(7), "use Direct or HolePunched")
	favored.SetFavored(true)
	r.use("plain")

	defer r.checkout("x").Release()
	equal(t, "plain's connections", r.peer("plain").Open, 0)
	defer r.checkout("y").Release()
	equal(t, "favored's connections", r.peer("favored").Open, 0)
	equal(t, "punched's connections", r.peer("punched").Open, 1)
}

func TestFirstLeaseDeliversAnAcceptedSharedConnection(t *testing.T) {
	r, first := start(t, capped(2)), make(chan *loop.Conn, 1)
	ln := looptest.Must(r.Listen(t.Context(), loop.Contact{LocalAddr: "127.0.0.1:0", Handshake: func(_ context.Context, link loop.Link) (loop.Link, error) {
		link.Peer, link.MaxLeases, link.FirstLease = "visitor", 2, first
		return link, nil
	}}))
	visitor := looptest.Must(net.Dial("tcp", ln.Addr().String()))
	defer visitor.Close()
	go echoAll(visitor)
	lease := receive(t, first)
	equal(t, "peer", lease.Peer(), "visitor")
	looptest.Check(t, echo(lease))
	lease.Release()
	equal(t, "idle connections", r.peer("visitor").Idle, 1)
}

func TestFirstLeaseWithoutRoomLosesNoSlot(t *testing.T) {
	s, r, full := echoServer(t), start(t, capped(2)), make(chan *loop.Conn, 1)
	full <- nil
	looptest.Check(t, r.Adopt(t.Context(), loop.Link{Conn: s.dial(), Peer: "a", MaxLeases: 2, FirstLease: full}))
	equal(t, "idle connections", r.peer("a").Idle, 1)
	closed := make(chan *loop.Conn, 1)
	close(closed)
	looptest.Check(t, r.Adopt(t.Context(), loop.Link{Conn: s.dial(), Peer: "a", MaxLeases: 2, FirstLease: closed}))
	equal(t, "idle connections after a closed channel", r.peer("a").Idle, 2)
	for _, link := range []loop.Link{{MaxLeases: 2, FirstLease: make(chan *loop.Conn)}, {FirstLease: full}} {
		link.Conn, link.Peer = s.dial(), "b"
		wantText(t, r.Adopt(t.Context(), link), "its FirstLease needs")
		link.Conn.Close()
	}
}
