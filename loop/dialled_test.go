package loop_test

import (
	"context"
	"net"
	"testing"

	"github.com/berth/berth/loop"
)

// A session that reads in the background closes its connection at the first error,
// often before the pool has seen the hang-up.
func TestCheckoutSkipsWhatWasClosedBehindThePoolsBack(t *testing.T) {
	t.Parallel()
	for name, maxLeases := range map[string]int{"exclusive": 1, "shared": 4, "through a Peer": 1} {
		t.Run(name, func(t *testing.T) {
			r, s := start(t, capped(2)), echoServer(t)
			made, closed := make(chan net.Conn, 2), newJournal()
			contact := loop.Contact{Dial: func(context.Context) (loop.Link, error) {
				conn, err := net.Dial("tcp", s.addr)
				made <- conn
				return loop.Link{Conn: conn, Session: closed.session(), MaxLeases: maxLeases}, err
			}}
			connect := func(ctx context.Context, c loop.Contact) (*loop.Conn, error) { return r.Connect(ctx, "db", c) }
			if name == "through a Peer" {
				connect = r.Peer("db").Connect
			}
			use := func() {
				c, err := connect(within(t, patience), contact)
				check(t, err)
				check(t, echo(c))
				c.Release()
			}
			use()
			use()
			receive(t, made).Close()
			use()
			closed.want(t, "session")
		})
	}
}
