package prom

import (
	"strconv"
	"unicode/utf8"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/berth/berth/loop"
)

const (
	gauge   = prometheus.GaugeValue
	counter = prometheus.CounterValue
)

var waitsDesc = prometheus.NewDesc("berth_checkout_wait_seconds", "How long checkouts waited for an answer, failed ones too.", nil, nil)

var families = []family{
	single(gauge, "max_connections", "The cap on open connections.",
		func(s *loop.Stats) int { return s.MaxConnections }),
	single(gauge, "open_connections", "Slots in use: every socket, closing ones included.",
		func(s *loop.Stats) int { return s.Open }),
	single(gauge, "peak_open_connections", "The most slots that were ever in use.",
		func(s *loop.Stats) int { return s.PeakOpen }),
	labelled(gauge, "connections", "state", "Connections that are idle, leased or connecting.",
		func(s *loop.Stats) map[string]int {
			return map[string]int{"idle": s.Idle, "leased": s.Leased, "connecting": s.Connecting}
		}),
	single(gauge, "inbound_connections", "Open connections that a listener accepted.",
		func(s *loop.Stats) int { return s.Inbound }),
	labelled(gauge, "waiters", "stage", "Waiting checkouts, by what they wait for.",
		func(s *loop.Stats) map[string]int { return s.WaitingByStage }),
	single(gauge, "peers", "Peers that the pool holds anything for.",
		func(s *loop.Stats) int { return s.Peers }),
	single(gauge, "cached_contacts", "Peers for which the pool holds only a contact.",
		func(s *loop.Stats) int { return s.CachedContacts }),

	single(counter, "checkouts_total", "Checkouts that were answered, failed ones too.",
		func(s *loop.Stats) uint64 { return s.Checkouts + s.CheckoutFailures }),
	single(counter, "checkout_failures_total", "Checkouts that got no connection, timeouts included.",
		func(s *loop.Stats) uint64 { return s.CheckoutFailures }),
	labelled(counter, "checkout_timeouts_total", "stage", "Checkouts that reached their deadline, by what they waited for.",
		func(s *loop.Stats) map[string]uint64 { return s.TimeoutsByStage }),
	single(counter, "overload_timeouts_total", "Timeouts that came of the pool's limits, not of the peer.",
		func(s *loop.Stats) uint64 { return s.OverloadTimeouts }),
	single(counter, "dials_total", "Tries that opened a socket.",
		func(s *loop.Stats) uint64 { return s.Dials }),
	single(counter, "dial_failures_total", "Tries that failed.",
		func(s *loop.Stats) uint64 { return s.DialFailures }),
	labelled(counter, "evictions_total", "kind", "Connections given up to make room, by how they were made.",
		func(s *loop.Stats) map[string]uint64 {
			return map[string]uint64{loop.Direct.String(): s.EvictedDirect, loop.HolePunched.String(): s.EvictedPunched}
		}),
	labelled(counter, "connections_closed_total", "reason", "Connections that were closed, by reason.",
		func(s *loop.Stats) map[string]uint64 { return s.ClosesByReason }),
	single(counter, "leaks_total", "Leases that were held for leak_after, or dropped unreleased.",
		func(s *loop.Stats) uint64 { return s.Leaks }),
	single(counter, "flushes_abandoned_total", "Closes that gave up on written data which the other end had not taken.",
		func(s *loop.Stats) uint64 { return s.FlushesAbandoned }),
	labelled(counter, "dropped_messages_total", "type", "Events, replies and log records that their receiver had no room for.",
		func(s *loop.Stats) map[string]uint64 {
			return map[string]uint64{"event": s.EventsDropped, "reply": s.RepliesDropped, "log": s.LogsDropped}
		}),

	perClass(gauge, "open_connections", "A class's connections.",
		func(c loop.ClassStats) int { return c.Open }),
	perClass(gauge, "busy_slots", "A class's slots that are not idle and evictable.",
		func(c loop.ClassStats) int { return c.Busy }),
	perClass(gauge, "limit_slots", "How many busy slots a class may have now, by its max and its share of the cap.",
		func(c loop.ClassStats) int { return c.Limit }),
	perClass(gauge, "waiters", "A class's waiting checkouts.",
		func(c loop.ClassStats) int { return c.Waiting }),
	perClass(counter, "served_checkouts_total", "A class's checkouts that got a connection.",
		func(c loop.ClassStats) uint64 { return c.Checkouts }),
	perClass(counter, "checkout_timeouts_total", "A class's checkouts that reached their deadline.",
		func(c loop.ClassStats) uint64 { return c.Timeouts }),
	{
		prometheus.NewDesc("berth_class_stage_waiters", "A class's waiting checkouts, by what they wait for. Stages with none are left out.", []string{"class", "stage"}, nil),
		gauge, func(s *loop.Stats, emit emit) {
			for name, class := range s.Classes {
				for stage, n := range class.WaitingByStage {
					emit(float64(n), classLabel(name), stage)
				}
			}
		},
	},
}

// A family is one metric name and the way to read its samples from a snapshot.
type family struct {
	desc    *prometheus.Desc
	kind    prometheus.ValueType
	samples func(*loop.Stats, emit)
}

type emit func(value float64, label ...string)

func single[N int | uint64](kind prometheus.ValueType, name, help string, read func(*loop.Stats) N) family {
	return family{prometheus.NewDesc("berth_"+name, help, nil, nil), kind, func(s *loop.Stats, emit emit) {
		emit(float64(read(s)))
	}}
}

func labelled[N int | uint64](kind prometheus.ValueType, name, label, help string, read func(*loop.Stats) map[string]N) family {
	return family{prometheus.NewDesc("berth_"+name, help, []string{label}, nil), kind, func(s *loop.Stats, emit emit) {
		for value, n := range read(s) {
			emit(float64(n), value)
		}
	}}
}

func perClass[N int | uint64](kind prometheus.ValueType, name, help string, read func(loop.ClassStats) N) family {
	return family{prometheus.NewDesc("berth_class_"+name, help, []string{"class"}, nil), kind, func(s *loop.Stats, emit emit) {
		for name, class := range s.Classes {
			emit(float64(read(class)), classLabel(name))
		}
	}}
}

// classLabel escapes a name that is not UTF-8, which Prometheus would refuse.
func classLabel(name string) string {
	if utf8.ValidString(name) {
		return name
	}
	return strconv.Quote(name)
}
