package libp2ppool_test

import (
	"testing"

	"github.com/libp2p/go-libp2p/core/host"

	"github.com/berth/berth/loop/internal/looptest"
)

// comparePairs runs measure on two stock hosts, and on two whose caps are never reached.
func comparePairs(b *testing.B, measure func(b *testing.B, from, to host.Host)) {
	b.Run("stock", func(b *testing.B) { measure(b, newStockHost(b), newStockHost(b)) })
	b.Run("berth", func(b *testing.B) { measure(b, newPooledHost(b, 200), newPooledHost(b, 200)) })
}

func BenchmarkDial(b *testing.B) {
	comparePairs(b, func(b *testing.B, from, to host.Host) {
		for b.Loop() {
			connect(b, from, to)
			looptest.Check(b, from.Network().ClosePeer(to.ID()))
		}
	})
}

func BenchmarkNewStream(b *testing.B) {
	comparePairs(b, func(b *testing.B, from, to host.Host) {
		connect(b, from, to)
		for b.Loop() {
			s := looptest.Must(from.NewStream(b.Context(), to.ID(), echoProtocol))
			roundTrip(b, s)
			s.Close()
		}
	})
}

func BenchmarkRoundTrip(b *testing.B) {
	comparePairs(b, func(b *testing.B, from, to host.Host) {
		connect(b, from, to)
		s := openEcho(b, from, to)
		for b.Loop() {
			roundTrip(b, s)
		}
	})
}
