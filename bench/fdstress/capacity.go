package main

import (
	"cmp"
	"time"

	"github.com/berth/berth/loop"
)

// A throughput compares the work that was finished in time with the most that
// the limits allow.
type throughput struct {
	// GoodPerSecond counts requests whose reply came within their deadline.
	GoodPerSecond     float64 `json:"good_per_second"`
	CapacityPerSecond float64 `json:"capacity_per_second"`
	ShareOfCapacity   float64 `json:"share_of_capacity"`
	// Bottleneck names the limit that sets the capacity.
	Bottleneck string `json:"bottleneck"`
}

// measureThroughput takes the share of checkouts that needed a new connection as
// given, since that depends on the peers' popularity. So a shortfall means slots
// that stood idle, dials that served nobody, or replies that came too late.
func measureThroughput(cfg loop.Config, o options, t *tally, asking time.Duration) *throughput {
	dialsEach := 1 - float64(t.reused.Load())/float64(max(t.served.Load(), 1))
	dialTime := dialsEach * o.dial.Seconds()
	slotTime := dialTime + meanReply.Seconds()

	slots := cfg.MaxConnections
	if cfg.MaxPerPeer > 0 {
		slots = min(slots, cfg.MaxPerPeer*o.peers)
	}
	permits := cmp.Or(cfg.MaxConnectingTotal, (cfg.MaxConnections+1)/2)
	if cfg.MaxConnecting > 0 {
		permits = min(permits, cfg.MaxConnecting*o.peers)
	}

	r := &throughput{CapacityPerSecond: float64(slots) / slotTime, Bottleneck: counted(slots, "connection")}
	lower := func(rate float64, bottleneck string) {
		if rate < r.CapacityPerSecond {
			r.CapacityPerSecond, r.Bottleneck = rate, bottleneck
		}
	}
	lower(float64(permits)/dialTime, counted(permits, "dial")+" at once")
	lower(float64(o.callers)/slotTime, counted(o.callers, "caller"))

	r.GoodPerSecond = float64(t.good.Load()) / asking.Seconds()
	r.ShareOfCapacity = r.GoodPerSecond / r.CapacityPerSecond
	return r
}
