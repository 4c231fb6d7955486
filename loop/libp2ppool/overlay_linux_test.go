package libp2ppool_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p"
	dht "github.com/libp2p/go-libp2p-kad-dht"
	dhtpb "github.com/libp2p/go-libp2p-kad-dht/pb"
	pubsub "github.com/libp2p/go-libp2p-pubsub"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/peerstore"

	"github.com/berth/berth/loop/internal/looptest"
)

const (
	overlayHosts, overlayCap = 100, 12
	// replicas is how many other hosts the DHT stores a value at.
	replicas = 20
)

// An overlay is a DHT whose hosts have full routing tables. Each has a loopback address
// of its own, by which the kernel's sockets are told apart.
type overlay struct {
	tb    testing.TB
	hosts []host.Host
	dhts  []*dht.IpfsDHT
	// stored holds, for each key, the hosts that a put has reached.
	mu     sync.Mutex
	stored map[string]map[int]bool
	lost   atomic.Int64
}

func overlayIP(i int) [4]byte { return [4]byte{127, byte(1 + os.Getpid()%250), 26, byte(1 + i)} }

type anyValue struct{}

func (anyValue) Validate(string, []byte) error        { return nil }
func (anyValue) Select(string, [][]byte) (int, error) { return 0, nil }

// newOverlay calls limit for each host's transport and limits.
func newOverlay(tb testing.TB, limit func() libp2p.Option) *overlay {
	o := &overlay{tb: tb, stored: map[string]map[int]bool{}}
	for i := range overlayHosts {
		ip := overlayIP(i)
		h := newHostAt(tb, fmt.Sprintf("/ip4/%d.%d.%d.%d/tcp/0", ip[0], ip[1], ip[2], ip[3]), limit())
		d := newDHT(tb, h, dht.NamespacedValidator("v", anyValue{}),
			dht.OnRequestHook(func(_ context.Context, _ network.Stream, request *dhtpb.Message) { o.noteRequest(i, request) }))
		table, removed := d.RoutingTable(), d.RoutingTable().PeerRemoved
		table.PeerRemoved = func(id peer.ID) { o.lost.Add(1); removed(id) }
		o.hosts, o.dhts = append(o.hosts, h), append(o.dhts, d)
	}
	for i, h := range o.hosts {
		for _, j := range rand.New(rand.NewPCG(1, uint64(i))).Perm(overlayHosts) {
			if other := o.hosts[j]; j != i {
				h.Peerstore().AddAddrs(other.ID(), other.Addrs(), peerstore.PermanentAddrTTL)
				o.dhts[i].RoutingTable().TryAddPeer(other.ID(), true, false) // its bucket may be full
			}
		}
	}
	return o
}

func (o *overlay) noteRequest(host int, request *dhtpb.Message) {
	if request.GetType() == dhtpb.Message_PUT_VALUE {
		o.mu.Lock()
		defer o.mu.Unlock()
		key := string(request.GetKey())
		if o.stored[key] == nil {
			o.stored[key] = map[int]bool{}
		}
		o.stored[key][host] = true
	}
}

// An outcome is what a run of puts and gets came to.
type outcome struct {
	mostSockets, shortPuts, failedGets, lostEntries int
	medianGet                                       time.Duration
}

// run puts values and then gets them, callers at a time, from hosts drawn at random. after follows each put and get.
func (o *overlay) run(callers, puts, gets int, after func(host int)) (result outcome) {
	mostSockets := watchSockets(o.tb)
	keyOf := func(n int) string { return fmt.Sprint("/v/", n%puts) }
	var short, failed atomic.Int64
	o.each(callers, puts, after, func(ctx context.Context, d *dht.IpfsDHT, n int) {
		err := d.PutValue(ctx, keyOf(n), []byte(keyOf(n)))
		o.mu.Lock()
		defer o.mu.Unlock()
		if err != nil || len(o.stored[keyOf(n)]) < replicas {
			short.Add(1)
		}
	})
	took := make([]time.Duration, gets)
	o.each(callers, gets, after, func(ctx context.Context, d *dht.IpfsDHT, n int) {
		began := time.Now()
		value, err := d.GetValue(ctx, keyOf(n))
		if took[n] = time.Since(began); err != nil || string(value) != keyOf(n) {
			failed.Add(1)
		}
	})
	slices.Sort(took)
	return outcome{mostSockets(), int(short.Load()), int(failed.Load()), int(o.lost.Load()), took[gets/2]}
}

func (o *overlay) each(callers, count int, after func(host int), call func(context.Context, *dht.IpfsDHT, int)) {
	var next atomic.Int64
	var running sync.WaitGroup
	for range callers {
		running.Go(func() {
			for n := int(next.Add(1)) - 1; n < count; n = int(next.Add(1)) - 1 {
				host := rand.New(rand.NewPCG(uint64(count), uint64(n))).IntN(overlayHosts)
				call(looptest.Within(o.tb, time.Minute), o.dhts[host], n)
				after(host)
			}
		})
	}
	running.Wait()
}

// A gossip is one topic that all of an overlay's hosts subscribe to.
type gossip struct {
	topics          []*pubsub.Topic
	sent, delivered atomic.Int64
}

func (o *overlay) startGossip() *gossip {
	g, ctx := new(gossip), o.tb.Context()
	for _, h := range o.hosts {
		topic := looptest.Must(looptest.Must(pubsub.NewGossipSub(ctx, h)).Join("news"))
		subscription := looptest.Must(topic.Subscribe(pubsub.WithBufferSize(1024)))
		g.topics = append(g.topics, topic)
		go func() {
			for _, err := subscription.Next(ctx); err == nil; _, err = subscription.Next(ctx) {
				g.delivered.Add(1)
			}
		}()
	}
	// Gossipsub dials nobody, so it is given a graph to start from.
	for i, h := range o.hosts {
		for _, step := range []int{1, 7, 31} {
			looptest.Check(o.tb, h.Connect(ctx, peer.AddrInfo{ID: o.hosts[(i+step)%overlayHosts].ID()}))
		}
	}
	for _, topic := range g.topics {
		looptest.Until(o.tb, "gossipsub has met its neighbours", func() bool { return len(topic.ListPeers()) == 6 })
	}
	time.Sleep(2 * pubsub.GossipSubHeartbeatInterval) // no event says that the mesh has formed
	return g
}

func (g *gossip) publish(tb testing.TB, host int) {
	if err := g.topics[host].Publish(tb.Context(), fmt.Append(nil, g.sent.Add(1))); err != nil {
		tb.Error(err)
	}
}

// missing waits for as long as gossip keeps repairing, and returns how many deliveries never came.
func (g *gossip) missing() int {
	want := g.sent.Load() * overlayHosts
	for before := int64(-1); before != g.delivered.Load() && g.delivered.Load() < want; {
		before = g.delivered.Load()
		time.Sleep(3 * pubsub.GossipSubHeartbeatInterval)
	}
	return int(want - g.delivered.Load())
}

// watchSockets samples the kernel's table until stop, which returns the most that one host had open.
func watchSockets(tb testing.TB) (stop func() int) {
	ctx, cancel := context.WithCancel(tb.Context())
	result := make(chan int, 1)
	go func() {
		most := 0
		for ; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
			// A scan takes time, and can show both a victim and its successor. What two
			// scans have in common was open at one moment.
			first, counts := openSockets(), map[string]int{}
			for inode, ip := range openSockets() {
				if first[inode] == ip {
					counts[ip]++
					most = max(most, counts[ip])
				}
			}
		}
		result <- most
	}()
	return func() int { cancel(); return <-result }
}

// openSockets returns the local address of each overlay socket that has a descriptor and is not a listener.
func openSockets() map[string]string {
	const local, state, inode, listening = 1, 3, 9, "0A"
	ours, found := map[string]bool{}, map[string]string{}
	for i := range overlayHosts {
		ip := overlayIP(i)
		ours[fmt.Sprintf("%08X", binary.NativeEndian.Uint32(ip[:]))] = true
	}
	for line := range bytes.Lines(looptest.Must(os.ReadFile("/proc/net/tcp"))) {
		// Most lines are of sockets in TIME_WAIT, and to split them all would starve the hosts.
		if bytes.Contains(line, []byte(" 06 ")) {
			continue
		}
		f := strings.Fields(string(line))
		if ip, _, _ := strings.Cut(f[local], ":"); ours[ip] && f[state] != listening && f[inode] != "0" {
			found[f[inode]] = ip
		}
	}
	return found
}
