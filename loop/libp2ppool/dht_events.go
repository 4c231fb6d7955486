package libp2ppool

import (
	"context"
	"fmt"
	"path"
	"runtime"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/event"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/host/eventbus"
)

// When the DHT hears that a peer has disconnected, it discards its sender for that peer. A request
// that has picked the sender up then fails with no retry, and the peer leaves the routing table. In
// a full pool that is common, since a burst of requests evicts the very peers that it goes on to
// ask. The DHT needs the event only to free memory, so it gets it once the peer has stayed away.

const (
	dhtPackage = "github.com/libp2p/go-libp2p-kad-dht."
	absence    = time.Minute
)

// A bus is a host's event bus. Subscribers other than the DHT get every event at once.
type bus struct {
	event.Bus
	inTouch func(peer.ID) bool
}

func (b bus) Subscribe(events any, opts ...event.SubscriptionOpt) (event.Subscription, error) {
	pc, file, line, _ := runtime.Caller(1)
	// The bus's metrics name a subscriber after its caller, which would now always be this line.
	name := eventbus.Name(fmt.Sprintf("%s/%s-L%d", path.Base(path.Dir(file)), path.Base(file), line))
	sub, err := b.Bus.Subscribe(events, append([]event.SubscriptionOpt{name}, opts...)...)
	if err != nil || !strings.HasPrefix(runtime.FuncForPC(pc).Name(), dhtPackage) {
		return sub, err
	}
	return delayDisconnections(sub, b.inTouch), nil
}

type delayedSubscription struct {
	event.Subscription
	out       chan any
	open      context.Context
	setClosed context.CancelFunc
}

func delayDisconnections(sub event.Subscription, inTouch func(peer.ID) bool) event.Subscription {
	d := &delayedSubscription{Subscription: sub, out: make(chan any)}
	d.open, d.setClosed = context.WithCancel(context.Background())
	go d.forward(inTouch)
	return d
}

func (d *delayedSubscription) Out() <-chan any { return d.out }

func (d *delayedSubscription) Close() error {
	d.setClosed()
	return d.Subscription.Close()
}

func (d *delayedSubscription) forward(inTouch func(peer.ID) bool) {
	defer close(d.out)
	leftAt, sweep := map[peer.ID]time.Time{}, time.NewTicker(absence)
	defer sweep.Stop()
	for {
		select {
		case e, open := <-d.Subscription.Out():
			if !open {
				return
			}
			if change, ok := e.(event.EvtPeerConnectednessChanged); ok {
				if change.Connectedness != network.Connected {
					leftAt[change.Peer] = time.Now()
					continue
				}
				delete(leftAt, change.Peer)
			}
			d.send(e)
		case <-sweep.C:
			for id, at := range leftAt {
				if time.Since(at) >= absence && !inTouch(id) {
					delete(leftAt, id)
					d.send(event.EvtPeerConnectednessChanged{Peer: id, Connectedness: network.NotConnected})
				}
			}
		}
	}
}

func (d *delayedSubscription) send(e any) {
	select {
	case d.out <- e:
	case <-d.open.Done():
	}
}
