package libp2ppool_test

import (
	"fmt"
	"testing"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/client"
	"github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/relay"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/berth/berth/loop"
	"github.com/berth/berth/loop/internal/looptest"
)

// meetThroughRelay leaves a and b with the relayed connection on which DCUtR would run.
func meetThroughRelay(t *testing.T, a, b host.Host) {
	via := newStockHost(t)
	looptest.Must(relay.New(via))
	looptest.Must(client.Reserve(t.Context(), b, infoOf(via)))
	circuit := ma.StringCast(fmt.Sprintf("%s/p2p/%s/p2p-circuit", via.Addrs()[0], via.ID()))
	looptest.Check(t, a.Connect(t.Context(), peer.AddrInfo{ID: b.ID(), Addrs: []ma.Multiaddr{circuit}}))
	looptest.Until(t, "both have the relayed connection", func() bool { return b.ConnManager().GetTagInfo(a.ID()) != nil })
}

// punch dials as DCUtR does.
func punch(t *testing.T, from, to host.Host, isClient bool) <-chan error {
	ctx := network.WithForceDirectDial(network.WithSimultaneousConnect(looptest.Within(t, patience), isClient, "test"), "test")
	done := make(chan error, 1)
	go func() { done <- from.Connect(ctx, infoOf(to)) }()
	return done
}

// With no NAT in the way, the late end's listener gets the early end's dial.
func TestPunchCountsAsOneWhicheverEndAccepts(t *testing.T) {
	for _, earlyIsStock := range []bool{false, true} {
		for _, earlyIsClient := range []bool{false, true} {
			t.Run(fmt.Sprintf("early end stock %t, client %t", earlyIsStock, earlyIsClient), func(t *testing.T) {
				t.Parallel()
				early, late := newStockHost(t), newPooledHost(t, 4)
				if !earlyIsStock {
					early = newPooledHost(t, 4)
				}
				meetThroughRelay(t, early, late)
				first := punch(t, early, late, earlyIsClient)
				looptest.Until(t, "the early dial has arrived", func() bool { return looptest.Stats(t, late.loop).Open == 2 })
				looptest.Check(t, looptest.Receive(t, punch(t, late, early, !earlyIsClient)))
				looptest.Check(t, looptest.Receive(t, first))
				openEcho(t, late, early).Close()
				late.outlivesDirectPeers(t, early)
				if pooled, ok := early.(pooledHost); ok {
					pooled.outlivesDirectPeers(t, late)
				}
			})
		}
	}
}

func (h pooledHost) outlivesDirectPeers(t *testing.T, other host.Host) {
	t.Helper()
	for range 5 {
		next := newStockHost(t)
		h.ConnManager().Protect(next.ID(), "test")
		connect(t, h, next)
	}
	row := h.rowOf(t, other)
	looptest.Equal(t, "connections", len(row.Conns), 1)
	looptest.Equal(t, "kind", row.Conns[0].Kind, loop.HolePunched)
	looptest.Equal(t, "connected", connected(h, other), true)
}
