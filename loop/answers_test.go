package loop_test

import (
	"context"
	"net"
	"testing"
	"time"

	"github.com/berth/berth/loop"
)

func TestLaterWaiterSparesAHandshakeThatTheOtherEndHasAnswered(t *testing.T) {
	t.Parallel()
	const slow = 1600 * time.Millisecond
	for name, way := range map[string]struct {
		beforeReading, betweenBytes time.Duration
	}{"the other end is slow": {0, slow / 2}, "this end is slow": {slow, 0}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := serve(t, "tcp", "127.0.0.1:0", func(c net.Conn) {
				for _, part := range []string{"a", "n", "nhello"} {
					c.Write([]byte(part))
					time.Sleep(way.betweenBytes)
				}
				echoAll(c)
			})
			cfg := capped(4)
			cfg.MaxPerPeer = 1
			began := make(chan struct{}, 8)
			r := start(t, cfg, s.forAll(), loop.WithHandshake(func(ctx context.Context, link loop.Link) (loop.Link, error) {
				began <- struct{}{}
				time.Sleep(way.beforeReading)
				return p2pReadName(ctx, link)
			}))
			first := r.ask("ann")
			receive(t, began)
			r.ask("ann")
			p2pHear(t, r.granted(first), "hello")
			equal(t, "dials", r.stats().Dials, 1)
		})
	}
}
