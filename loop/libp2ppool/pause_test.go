package libp2ppool_test

import (
	"io"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"

	"github.com/berth/berth/loop"
	"github.com/berth/berth/loop/internal/looptest"
)

const (
	// longPause is longer than a quiet stream stays busy.
	longPause = 2500 * time.Millisecond
	// oneWindow fits in yamux's window, so it can be sent whole while nobody reads.
	oneWindow = 200 << 10
)

// download starts a transfer, and reads its first byte. The sender stops halfway until it is resumed.
func download(t *testing.T, from, to host.Host, size int, resumed <-chan struct{}) network.Stream {
	to.SetStreamHandler("/test/file", func(s network.Stream) {
		defer s.Close()
		s.Write(make([]byte, 1+size/2))
		select {
		case <-resumed:
			s.Write(make([]byte, size/2))
		case <-t.Context().Done():
		}
	})
	connect(t, from, to)
	s := looptest.Must(from.NewStream(t.Context(), to.ID(), "/test/file"))
	looptest.Must(io.ReadFull(s, make([]byte, 1)))
	return s
}

func readsRest(t *testing.T, s network.Stream, size int) {
	t.Helper()
	n, err := io.Copy(io.Discard, s)
	looptest.Check(t, err)
	looptest.Equal(t, "bytes", int(n), size)
}

func TestSlowTransferOutlastsABurstOfDials(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		serves, slowSender bool
		size               int
	}{
		"fetching from a slow sender":            {false, true, 1 << 10},
		"fetching with a slow reader":            {false, false, 4 << 20},
		"serving slowly":                         {true, true, 1 << 10},
		"serving a slow reader, and done itself": {true, false, oneWindow},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := newPooledHost(t, 4)
			from, to := host.Host(h), newStockHost(t)
			if c.serves {
				from, to = to, from
			}
			resumed := make(chan struct{})
			if !c.slowSender {
				close(resumed)
			}
			s := download(t, from, to, c.size, resumed)
			time.Sleep(longPause)
			var others []host.Host
			for range 6 {
				others = append(others, newStockHost(t))
			}
			looptest.Together(t, len(others), func(i int) error { return h.Connect(t.Context(), infoOf(others[i])) })
			if c.slowSender {
				close(resumed)
			}
			readsRest(t, s, c.size)
		})
	}
}

func TestQuietStreamsHoldOnlyTheirPartOfTheSlots(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		hosts, maxInbound, classMax, held int
	}{
		"one host":    {hosts: 1, held: 2},
		"two hosts":   {hosts: 2, held: 2},
		"max_inbound": {hosts: 1, maxInbound: 3, held: 1},
		"class's max": {hosts: 1, classMax: 5, held: 1},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cfg := looptest.Capped(8)
			cfg.MaxInbound, cfg.Classes = c.maxInbound, map[string]loop.ClassConfig{"libp2p": {Max: c.classMax}}
			l := looptest.Start(t, cfg)
			for range c.hosts {
				h := newHostOn(t, l)
				for range 2 {
					caller := newStockHost(t)
					connect(t, caller, h)
					openEcho(t, caller, h)
				}
			}
			time.Sleep(longPause)
			within := time.Now().Add(patience / 2) // before the pauses run out
			looptest.Until(t, "the others are idle", func() bool { return looptest.Stats(t, l).Leased == c.held })
			looptest.Equal(t, "in time", time.Now().Before(within), true)
		})
	}
}

func TestRespiteGivesWayToClear(t *testing.T) {
	t.Parallel()
	h, other := newPooledHost(t, 4), newStockHost(t)
	connect(t, h, other)
	s := openEcho(t, h, other)
	time.Sleep(longPause)
	looptest.Check(t, h.loop.Clear(t.Context(), other.ID().String(), loop.ClearOptions{}))
	looptest.Check(t, s.SetReadDeadline(time.Now().Add(patience/2)))
	s.Read(make([]byte, 1))
	looptest.Equal(t, "connected", connected(h, other), false)
}

func TestWhatHasArrivedIsReadAfterAnEviction(t *testing.T) {
	t.Parallel()
	h, sender := newPooledHost(t, 1), newStockHost(t)
	resumed := make(chan struct{})
	close(resumed)
	s := download(t, h, sender, oneWindow, resumed)
	connect(t, h, newStockHost(t))
	readsRest(t, s, oneWindow)
}
