package pool

import (
	"time"

	"github.com/berth/berth/pool/internal/sample"
)

// A class is a set of peers that queue together, and that are judged by each other's times.
type class struct {
	cfg   *Config
	dials *gate
	// punchTimes are kept apart from the times of dials, as a punch waits for the other end.
	punchTimes sample.Window
	leases     leaseLog
	turns      turns
}

func (pl *Pool) newClass() *class {
	k := &class{cfg: &pl.cfg, leases: leaseLog{peers: &pl.peers}}
	k.dials = pl.newGate(k)
	k.dials.obtainable = func() int { return max(pl.slots.free(), 0) + pl.victims.all.Direct() + k.leases.recent.Len() }
	return k
}

// fullTurn is how long a busy peer keeps a slot that others wait for.
func (k *class) fullTurn() time.Duration { return dialsPerTurn * k.dials.permits.Times.Percentile(50) }
