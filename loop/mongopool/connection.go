package mongopool

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/event"
	"go.mongodb.org/mongo-driver/v2/mongo/address"
	"go.mongodb.org/mongo-driver/v2/version"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/mnet"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/topology"
)

// A connection is one that the driver has made, and its [loop.Link.Session].
//
// The driver dials on goroutines of its own, and only for a server's pool. So each connection
// has a server to itself, which ties the driver's dial to the loop's slot. Closing it tells
// the topology nothing, so an eviction clears no pool.
type connection struct {
	id     int64
	server *topology.Server
	wire   *mnet.Connection
	// socket is what lies under wire and its TLS.
	socket  net.Conn
	unwatch func() bool
}

func (c *connection) Close(context.Context) error {
	if c.unwatch != nil {
		c.unwatch()
	}
	// With a deadline, the driver would wait for wire to be returned.
	return c.server.Disconnect(context.Background())
}

// connect has the driver dial addr, in ctx's slot, and shake hands and log in.
func (d *deployment) connect(ctx context.Context, addr address.Address, report func(*event.PoolEvent), more ...topology.ConnectionOption) (*connection, error) {
	var dialer topology.Dialer = d.loop
	if d.options.Dialer != nil {
		dialer = d.options.Dialer
	}
	return connectWith(ctx, d.config, dialer, addr, report, more...)
}

func connectWith(try context.Context, config *topology.Config, dialer topology.Dialer, addr address.Address, report func(*event.PoolEvent), more ...topology.ConnectionOption) (*connection, error) {
	c := &connection{id: 1 + rand.Int64N(1<<53)} // JSON keeps that many bits
	var socket atomic.Pointer[net.Conn]
	dial := func(drivers context.Context, network, addr string) (net.Conn, error) {
		ctx := try
		if deadline, timed := drivers.Deadline(); timed {
			var cancel context.CancelFunc
			ctx, cancel = context.WithDeadline(try, deadline)
			defer cancel()
		}
		conn, err := dialer.DialContext(ctx, network, addr)
		if err == nil && !socket.CompareAndSwap(nil, &conn) {
			conn.Close()
			return nil, net.ErrClosed
		}
		return conn, err
	}
	events := &event.PoolMonitor{Event: func(e *event.PoolEvent) {
		if e.Type == event.ConnectionCreated || e.Type == event.ConnectionReady || e.Type == event.ConnectionClosed {
			e.ConnectionID = c.id
			report(e)
		}
	}}
	opts := withoutUpkeep(config.ServerOpts, set(events), append(more, topology.WithDialer(set[topology.Dialer](topology.DialerFunc(dial))))...)
	// The driver does not monitor a server that it takes for a load balancer.
	opts = append(opts, topology.WithServerLoadBalanced(set(true)), topology.WithServerMonitor(set[*event.ServerMonitor](nil)))
	c.server = topology.NewServer(addr, bson.NilObjectID, config.ConnectTimeout, opts...)
	err := c.server.Connect(nil)
	if err == nil {
		c.wire, err = c.server.Connection(try)
	}
	// From here on a dial is refused.
	if dialled := socket.Swap(new(net.Conn)); dialled != nil {
		c.socket = *dialled
	}
	if err != nil {
		if c.socket != nil {
			c.socket.Close() // it ends a handshake that has outlasted try
		}
		_ = c.Close(try)
		return nil, err
	}
	return c, nil
}

// withoutUpkeep returns opts for a server whose pool opens and closes nothing by itself.
func withoutUpkeep(opts []topology.ServerOption, monitor func(*event.PoolMonitor) *event.PoolMonitor, more ...topology.ConnectionOption) []topology.ServerOption {
	const never = -1
	return append(slices.Clip(opts),
		topology.WithMinConnections(set[uint64](0)),
		topology.WithMaxConnecting(set[uint64](1)),
		topology.WithConnectionPoolMaxIdleTime(set[time.Duration](0)),
		topology.WithConnectionPoolMaintainInterval(set[time.Duration](never)),
		topology.WithConnectionPoolMonitor(monitor),
		topology.WithConnectionOptions(func(given ...topology.ConnectionOption) []topology.ConnectionOption {
			return slices.Concat(given, more)
		}))
}

// set returns what the driver's options take to replace a value.
func set[T any](value T) func(T) T { return func(T) T { return value } }

var noHandshake = topology.WithHandshaker(set[topology.Handshaker](nil))

// checkDriver makes a connection in memory, to try what the compiler cannot check: that a
// server of its own dials once, through the given dialer, reports it, and closes the socket.
func checkDriver() error {
	near, far := net.Pipe()
	defer far.Close()
	var dials, events atomic.Int32
	dial := topology.DialerFunc(func(context.Context, string, string) (net.Conn, error) {
		dials.Add(1)
		return near, nil
	})
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	c, err := connectWith(ctx, new(topology.Config), dial, "127.0.0.1:1", func(*event.PoolEvent) { events.Add(1) }, noHandshake)
	if err == nil {
		err = c.Close(ctx)
		if c.wire.Compressor == nil || dials.Load() != 1 || events.Load() != 3 || near.SetDeadline(time.Time{}) == nil {
			err = errors.New("its servers make or close connections in another way")
		}
	}
	if err != nil {
		return fmt.Errorf("mongopool: driver %s does not fit; 2.11.0 does: %w", version.Driver, err)
	}
	return nil
}
