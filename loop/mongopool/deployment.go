package mongopool

//lint:file-ignore SA1019 a topology needs the clock in the driver's session package

import (
	"context"
	"crypto/tls"
	"fmt"
	"maps"
	"math/rand/v2"
	"sync/atomic"

	"go.mongodb.org/mongo-driver/v2/event"
	"go.mongodb.org/mongo-driver/v2/mongo/address"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/description"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/session"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/topology"

	"github.com/berth/berth/loop"
)

// A deployment is the driver's topology, with the loop in place of its servers' pools.
// Those pools stay empty, and say by their events when a server is usable.
type deployment struct {
	*topology.Topology
	loop    *loop.Loop
	name    string
	options *options.ClientOptions
	// config is how the driver would connect by itself.
	config *topology.Config
	// pools has an entry for each server. The map is replaced, and never changed.
	pools atomic.Pointer[poolMap]
}

type poolMap map[address.Address]*serverPool

func newDeployment(l *loop.Loop, name string, o *options.ClientOptions) (*deployment, error) {
	config, err := topology.NewConfig(o, new(session.ClusterClock))
	if err != nil {
		return nil, err
	}
	var info atomic.Pointer[options.DriverInfo]
	info.Store(o.DriverInfo)
	config.ServerOpts = append(config.ServerOpts, topology.WithDriverInfo(&info))
	d := &deployment{loop: l, name: name, options: o, config: config}
	d.pools.Store(&poolMap{})
	monitored := *config
	monitored.ServerOpts = withoutUpkeep(config.ServerOpts, d.followPool,
		topology.WithDialer(set[topology.Dialer](topology.DialerFunc(d.dialMonitor))),
		topology.WithTLSConfig(set[*tls.Config](nil))) // a monitor's relay has TLS at its far end
	d.Topology, err = topology.New(&monitored)
	return d, err
}

// followPool returns a monitor for one server's own pool. The driver calls it under its locks.
func (d *deployment) followPool(*event.PoolMonitor) *event.PoolMonitor {
	var present atomic.Pointer[serverPool]
	return &event.PoolMonitor{Event: func(e *event.PoolEvent) {
		switch addr, p := address.Address(e.Address), present.Load(); {
		case e.Type == event.ConnectionPoolReady:
			p = d.newServerPool(addr)
			present.Store(p)
			d.changePools(func(pools poolMap) { pools[addr] = p })
		case e.Type == event.ConnectionPoolCleared && p != nil:
			p.clear(clearedError{addr, e.Error}, e.Interruption)
		case e.Type == event.ConnectionPoolClosed && p != nil:
			p.clear(topology.ErrPoolClosed, true)
			d.changePools(func(pools poolMap) {
				if pools[addr] == p { // the address may have been added again already
					delete(pools, addr)
				}
			})
		}
		d.report(e)
	}}
}

func (d *deployment) report(e *event.PoolEvent) {
	if m := d.options.PoolMonitor; m != nil && m.Event != nil {
		m.Event(e)
	}
}

func (d *deployment) pool(addr address.Address) *serverPool { return (*d.pools.Load())[addr] }

func (d *deployment) changePools(change func(poolMap)) {
	for {
		old := d.pools.Load()
		pools := maps.Clone(*old)
		if change(pools); d.pools.CompareAndSwap(old, &pools) {
			return
		}
	}
}

// Disconnect, like the driver's, lets running operations finish if ctx has a deadline.
func (d *deployment) Disconnect(ctx context.Context) error {
	pools := *d.pools.Load()
	if _, timed := ctx.Deadline(); timed {
		for _, p := range pools {
			p.clear(topology.ErrPoolClosed, false)
		}
		for _, p := range pools {
			_ = p.sessions.Close(ctx) // what is left is interrupted next
		}
	}
	err := d.Topology.Disconnect(ctx)
	for _, p := range pools {
		closeSoon(p.sessions)
	}
	return err
}

func (d *deployment) SelectServer(ctx context.Context, selector description.ServerSelector) (driver.Server, error) {
	selected, err := d.Topology.SelectServer(ctx, lessBusy{selector, d})
	if err != nil {
		return nil, err
	}
	own := selected.(*topology.SelectedServer)
	return server{own, d, own.Server.Description().Addr}, nil
}

// lessBusy picks the less busy of two suitable servers. The driver's own choice goes by its
// pools, which are empty.
type lessBusy struct {
	description.ServerSelector
	deployment *deployment
}

func (s lessBusy) SelectServer(t description.Topology, all []description.Server) ([]description.Server, error) {
	suitable, err := s.ServerSelector.SelectServer(t, all)
	n := len(suitable)
	if err != nil || n < 2 {
		return suitable, err
	}
	i := rand.N(n)
	j := (i + 1 + rand.N(n-1)) % n
	if a, b := s.deployment.pool(suitable[i].Addr), s.deployment.pool(suitable[j].Addr); a == nil || b != nil && b.operations.Load() < a.operations.Load() {
		i = j
	}
	return suitable[i : i+1], nil
}

func (s lessBusy) String() string { return fmt.Sprint(s.ServerSelector) }
