package libp2ppool_test

import (
	"sync"
	"testing"

	pubsub "github.com/libp2p/go-libp2p-pubsub"
	"github.com/libp2p/go-libp2p/core/host"

	"github.com/berth/berth/loop"
	"github.com/berth/berth/loop/internal/looptest"
)

// newMesh connects h to three hosts, and returns once they are all in its mesh. Each that
// gets a message says so on heard.
func newMesh(t *testing.T, h pooledHost) (topic *pubsub.Topic, members []host.Host, heard <-chan struct{}) {
	join := func(h host.Host) (*pubsub.Topic, *pubsub.Subscription) {
		topic := looptest.Must(looptest.Must(pubsub.NewGossipSub(t.Context(), h)).Join("news"))
		return topic, looptest.Must(topic.Subscribe())
	}
	topic, _ = join(h)
	got := make(chan struct{}, 3)
	for range cap(got) {
		other := newStockHost(t)
		_, feed := join(other)
		go func() {
			if _, err := feed.Next(t.Context()); err == nil {
				got <- struct{}{}
			}
		}()
		connect(t, h, other)
		members = append(members, other)
	}
	for _, other := range members {
		looptest.Until(t, "the mesh has formed", func() bool { return h.ConnManager().IsProtected(other.ID(), "pubsub:news") })
	}
	looptest.Until(t, "all but an anchor are idle", func() bool { return looptest.Stats(t, h.loop).Idle >= 2 })
	return topic, members, got
}

func TestBurstOfDialsLeavesGossipsubSomeOfItsMesh(t *testing.T) {
	t.Parallel()
	h := newPooledHost(t, 6)
	topic, _, heard := newMesh(t, h)
	var strangers []host.Host
	for range 8 {
		strangers = append(strangers, newStockHost(t))
	}
	var dials sync.WaitGroup
	for _, other := range strangers {
		dials.Go(func() {
			if err := h.Connect(t.Context(), infoOf(other)); err != nil {
				t.Error(err)
			}
		})
	}
	dials.Wait()
	looptest.Check(t, topic.Publish(t.Context(), []byte("after the burst")))
	looptest.Receive(t, heard)
}

func TestAnchorsGiveWay(t *testing.T) {
	for name, remove := range map[string]func(*testing.T, pooledHost, []host.Host){
		"to a small cap": func(t *testing.T, h pooledHost, _ []host.Host) {
			looptest.Check(t, h.loop.Reconfigure(t.Context(), looptest.Capped(1)))
			connect(t, h, newStockHost(t))
		},
		"to Clear": func(t *testing.T, h pooledHost, members []host.Host) {
			for range 3 {
				connect(t, h, newStockHost(t)) // so that there is room for an anchor throughout
			}
			for _, other := range members {
				looptest.Check(t, h.loop.Clear(t.Context(), other.ID().String(), loop.ClearOptions{}))
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := newPooledHost(t, 8)
			_, members, _ := newMesh(t, h)
			remove(t, h, members)
			for _, other := range members {
				looptest.Until(t, "the member is gone", func() bool { return !connected(h, other) })
			}
		})
	}
}
