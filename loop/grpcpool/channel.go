package grpcpool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
)

// linger is how long a channel outlasts its last call and connection, so that a
// run of failing calls does not start the resolver once for each.
const linger = time.Second

// A channel is grpc-go's client for one target. It has goroutines, so it is kept
// only while it is held: by a call, or by a connection.
type channel struct {
	pool     *Pool
	target   string
	settings *settings
	client   *grpc.ClientConn

	// holds is -1 once the channel has closed.
	holds  atomic.Int64
	expiry *time.Timer

	// picker is set before resolved ends.
	picker       atomic.Pointer[picker]
	resolved     context.Context
	markResolved context.CancelFunc
}

// hold returns target's channel, which stays open until release.
func (p *Pool) hold(target string) (*channel, error) {
	for {
		old := p.channels.get(target)
		if old != nil && old.hold() {
			return old, nil
		}
		ch, err := p.newChannel(target)
		if err != nil {
			// A target that makes no sense may be a URL with a password.
			if strings.Contains(target, "@") {
				err = errors.New(strings.ReplaceAll(err.Error(), target, "..."))
			}
			return nil, &statusError{codes.InvalidArgument, fmt.Errorf("grpcpool: %w", err)}
		}
		if p.channels.swap(target, old, ch) {
			return ch, nil
		}
		ch.holds.Store(0)
		ch.expire()
	}
}

func (ch *channel) hold() bool {
	for n := ch.holds.Load(); n >= 0; n = ch.holds.Load() {
		if ch.holds.CompareAndSwap(n, n+1) {
			return true
		}
	}
	return false
}

func (ch *channel) release() {
	if ch.holds.Add(-1) == 0 {
		ch.expiry.Reset(linger)
	}
}

func (ch *channel) expire() {
	if ch.holds.CompareAndSwap(0, -1) {
		ch.pool.channels.swap(ch.target, ch, nil)
		_ = ch.client.Close() // it fails only if an interceptor has closed it
	}
}

// newChannel returns a channel with one hold.
func (p *Pool) newChannel(target string) (*channel, error) {
	if p.loop == nil {
		return nil, errors.New("the Pool has no loop; make it with New and a loop from loop.New")
	}
	s, err := readSettings(target, p.opts)
	if err != nil {
		return nil, err
	}
	config, policy, err := s.rewriteConfig(*cmp.Or(s.serviceConfig, new("{}")))
	if err != nil {
		return nil, fmt.Errorf("WithDefaultServiceConfig: %w", err)
	}
	ch := &channel{pool: p, target: target, settings: s}
	ch.resolved, ch.markResolved = context.WithCancel(context.Background())
	builder, err := ch.newResolver(policy)
	if err != nil {
		return nil, err
	}
	// Of resolvers the first that fits is used. Of other options the last one counts.
	opts := slices.Concat([]grpc.DialOption{grpc.WithResolvers(builder)}, p.opts, []grpc.DialOption{
		grpc.WithDefaultServiceConfig(config),
		grpc.WithContextDialer(takeSocket),
		s.watchFrames(),
		grpc.WithIdleTimeout(0),
		grpc.WithChainUnaryInterceptor(invoke),
		grpc.WithChainStreamInterceptor(conn{p, target}.openStream),
	})
	if slower := p.pings.get(target); slower != nil {
		s.keepalive.Time = slower.interval
		opts = append(opts, grpc.WithKeepaliveParams(s.keepalive))
	}
	if ch.client, err = grpc.NewClient(target, opts...); err != nil {
		return nil, err
	}
	ch.holds.Store(1)
	ch.expiry = time.AfterFunc(linger, ch.expire)
	return ch, nil
}

// backend returns the target's back end with that peer name. It may have to start the
// resolver, since the loop dials for a peer's min when there is no call.
func (ch *channel) backend(ctx context.Context, peer string) (*backend, error) {
	ch.client.Connect()
	select {
	case <-ch.resolved.Done():
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if b := ch.picker.Load().byPeer[peer]; b != nil {
		return b, nil
	}
	return nil, errors.New("the resolver no longer lists this address")
}
