package libp2ppool

import (
	"bytes"
	"encoding/binary"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p/core/event"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/host/eventbus"

	"github.com/berth/berth/loop/internal/looptest"
)

func TestDHTHearsOfThePeersThatStayAway(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		type change = event.EvtPeerConnectednessChanged
		var dialling atomic.Bool
		dialling.Store(true)
		b := eventbus.NewBus()
		sub := delayDisconnections(looptest.Must(b.Subscribe(new(change))), func(id peer.ID) bool { return id == "dialled" && dialling.Load() })
		defer sub.Close()
		news, began := looptest.Must(b.Emitter(new(change))), time.Now()
		expect := func(want change, after time.Duration) {
			t.Helper()
			looptest.Equal(t, "event", (<-sub.Out()).(change), want)
			looptest.Equal(t, "its time", time.Since(began), after)
		}
		time.Sleep(absence / 2)
		for _, id := range []peer.ID{"gone", "back", "dialled"} {
			news.Emit(change{Peer: id, Connectedness: network.NotConnected})
		}
		news.Emit(change{Peer: "back", Connectedness: network.Connected})
		expect(change{Peer: "back", Connectedness: network.Connected}, absence/2)
		expect(change{Peer: "gone", Connectedness: network.NotConnected}, 2*absence)
		synctest.Wait()
		dialling.Store(false)
		expect(change{Peer: "dialled", Connectedness: network.NotConnected}, 3*absence)
	})
}

func TestExchangeOwesAnAnswerUntilItsLastByte(t *testing.T) {
	framed := func(body []byte) []byte { return append(binary.AppendUvarint(nil, uint64(len(body))), body...) }
	long, opening := bytes.Repeat([]byte{0x80}, 300), append([]byte(header), framed([]byte("/ipfs/kad/1.0.0\n"))...)
	for _, size := range []int{1, 2, 7, 1000} {
		var e exchange
		pass := func(p []byte, fromAsker bool, owed int64, unused bool) {
			t.Helper()
			for piece := range slices.Chunk(p, size) {
				e.note(piece, fromAsker)
			}
			looptest.Equal(t, "owed", e.owed.Load(), owed)
			looptest.Equal(t, "unused", e.unused(), unused)
		}
		pass(opening, true, 2, true)
		pass(opening, false, 0, true)
		pass(framed(long), true, 1, false)
		pass(framed(long)[:301], false, 1, false)
		pass(long[:1], false, 0, false)
		provide := framed(append([]byte{0x08, 0x02}, long...))
		pass(provide[:100], true, 1, false)
		pass(append(provide[100:], framed(nil)...), true, 1, false)
		pass(framed(nil), false, 0, false)
	}
}
