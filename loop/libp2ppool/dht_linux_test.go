package libp2ppool_test

import (
	"testing"

	"github.com/libp2p/go-libp2p"

	"github.com/berth/berth/loop/internal/looptest"
	"github.com/berth/berth/loop/libp2ppool"
)

func TestDHTAndGossipsubLoseNothingUnderTheCap(t *testing.T) {
	o := newOverlay(t, func() libp2p.Option { return libp2ppool.Option(looptest.Start(t, looptest.Capped(overlayCap))) })
	g := o.startGossip()
	got := o.run(dhtCallers, dhtPuts, dhtGets, func(host int) { g.publish(t, host) })
	missing := g.missing()
	t.Logf("%+v, %d deliveries missing", got, missing)
	looptest.Equal(t, "most sockets of one host", got.mostSockets, overlayCap)
	looptest.Equal(t, "puts that missed a replica", got.shortPuts, 0)
	looptest.Equal(t, "failed gets", got.failedGets, 0)
	looptest.Equal(t, "lost routing entries", got.lostEntries, 0)
	looptest.Equal(t, "missing deliveries", missing, 0)
}
