package grpcpool

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/berth/berth/loop"
	"google.golang.org/grpc/balancer"
	"google.golang.org/grpc/balancer/base"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/serviceconfig"
)

const balancerName = "berth_grpcpool"

func init() { balancer.Register(balancerBuilder{}) }

type balancerBuilder struct{}

func (balancerBuilder) Name() string { return balancerName }

func (balancerBuilder) Build(client balancer.ClientConn, _ balancer.BuildOptions) balancer.Balancer {
	b := &loopBalancer{client: client}
	b.state.Store(&balancer.State{ConnectivityState: connectivity.Connecting, Picker: base.NewErrPicker(balancer.ErrNoSubConnAvailable)})
	return b
}

func (balancerBuilder) ParseConfig(config json.RawMessage) (serviceconfig.LoadBalancingConfig, error) {
	var p policy
	err := json.Unmarshal(config, &p)
	return p, err
}

// A loopBalancer turns a resolver's addresses into back ends. It connects to none.
type loopBalancer struct {
	client balancer.ClientConn
	// state is what grpc-go is to have.
	state atomic.Pointer[balancer.State]
	// waking says that wakeAfter's timer runs.
	waking atomic.Bool
	// picker is nil until the resolver's first answer. Only grpc-go's callbacks use it.
	picker *picker
}

func (lb *loopBalancer) UpdateClientConnState(update balancer.ClientConnState) error {
	ch, ok := update.ResolverState.Attributes.Value(channelKey{}).(*channel)
	if !ok {
		lb.fail(errors.New("the policy " + balancerName + " works only within grpcpool"))
		return balancer.ErrBadResolverState
	}
	old, next := lb.picker, &picker{balancer: lb, byPeer: map[string]*backend{}}
	next.policy, _ = update.BalancerConfig.(policy)
	endpoints := slices.Clone(update.ResolverState.Endpoints)
	if next.policy.ShuffleAddressList {
		rand.Shuffle(len(endpoints), func(i, j int) { endpoints[i], endpoints[j] = endpoints[j], endpoints[i] })
	}
	for _, endpoint := range endpoints {
		first := len(next.backends)
		for _, addr := range endpoint.Addresses {
			next.add(ch.newBackend(lb, addr), old)
		}
		if len(next.backends) > first {
			next.endpoints = append(next.endpoints, first)
		}
	}
	if old == nil || old.policy != next.policy || !slices.Equal(old.backends, next.backends) {
		lb.replacePicker(ch, next)
	}
	if len(next.backends) == 0 {
		lb.fail(errors.New("grpcpool: the resolver produced zero addresses"))
		return balancer.ErrBadResolverState
	}
	return nil
}

func (lb *loopBalancer) replacePicker(ch *channel, next *picker) {
	old := lb.picker
	next.replaced, next.replace = context.WithCancel(context.Background())
	if old != nil && len(old.backends) > 0 && !next.policy.RoundRobin {
		// pick_first stays with its address for as long as that is listed.
		next.turn.Store(uint64(max(0, slices.Index(next.backends, old.backends[old.turn.Load()%uint64(len(old.backends))]))))
	}
	lb.picker = next
	ch.picker.Store(next)
	if len(next.backends) > 0 {
		lb.state.Store(&balancer.State{ConnectivityState: connectivity.Ready, Picker: next})
		lb.wake()
	}
	if old == nil {
		ch.markResolved()
		return
	}
	old.replace()
	for peer, b := range old.byPeer {
		if next.byPeer[peer] != b {
			b.dropped.Store(true)
			_ = ch.pool.loop.Clear(context.Background(), peer, loop.ClearOptions{}) // a stopped loop has nothing to clear
		}
	}
}

// ResolverError leaves the addresses that are known in use, as grpc-go's policies do.
func (lb *loopBalancer) ResolverError(err error) {
	if lb.picker == nil || len(lb.picker.backends) == 0 {
		lb.fail(fmt.Errorf("name resolver error: %v", err))
	}
}

func (lb *loopBalancer) fail(err error) {
	lb.state.Store(&balancer.State{ConnectivityState: connectivity.TransientFailure, Picker: base.NewErrPicker(err)})
	lb.wake()
}

// wake has the calls that wait inside grpc-go pick again. Any goroutine may call it,
// so it repeats itself if it may have published an old state over a new one.
func (lb *loopBalancer) wake() {
	for published := (*balancer.State)(nil); published != lb.state.Load(); {
		published = lb.state.Load()
		lb.client.UpdateState(*published)
	}
}

// wakeAfter calls wake after d, unless another call has already set a time.
func (lb *loopBalancer) wakeAfter(d time.Duration) {
	if !lb.waking.Swap(true) {
		time.AfterFunc(d, func() {
			lb.waking.Store(false)
			lb.wake()
		})
	}
}

// Each session listens to its own subchannel, and ends before the balancer does.
func (lb *loopBalancer) UpdateSubConnState(balancer.SubConn, balancer.SubConnState) {}
func (lb *loopBalancer) ExitIdle()                                                  {}
func (lb *loopBalancer) Close()                                                     {}
