// Package prom exports a loop's [loop.Stats] as Prometheus metrics. It is a
// module of its own, so that berth does not depend on the Prometheus client.
//
// Every name starts with "berth_". No label holds a peer's name: the number of
// series is the same for ten peers and for a million. The "berth_class_" metrics have
// series for each class, labelled with its name.
package prom

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/berth/berth/loop"
)

// startWait bounds a scrape of a loop whose Run has not been called.
const startWait = time.Second

// NewCollector returns a collector that takes one snapshot of l per scrape. To
// register several loops, give each a label with [prometheus.WrapRegistererWith].
//
// A loop that has stopped has no metrics. One that does not start running within
// a second fails the scrape.
func NewCollector(l *loop.Loop) prometheus.Collector { return collector{l} }

type collector struct{ loop *loop.Loop }

func (collector) Describe(descs chan<- *prometheus.Desc) {
	for _, f := range families {
		descs <- f.desc
	}
	descs <- waitsDesc
}

func (c collector) Collect(metrics chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), startWait)
	defer cancel()
	stats, err := c.loop.Stats(ctx)
	if errors.Is(err, loop.ErrClosed) {
		return
	}
	if err != nil {
		metrics <- prometheus.NewInvalidMetric(waitsDesc, fmt.Errorf("berth: no statistics; has Run been called? %w", err))
		return
	}
	for _, f := range families {
		f.samples(&stats, func(value float64, label ...string) {
			metrics <- prometheus.MustNewConstMetric(f.desc, f.kind, value, label...)
		})
	}
	metrics <- waits(stats.Waits)
}

func waits(h loop.Histogram) prometheus.Metric {
	atMost := make(map[float64]uint64, len(h.Bounds))
	var total uint64
	for i, n := range h.Counts {
		total += n
		if i < len(h.Bounds) {
			atMost[h.Bounds[i].Seconds()] = total
		}
	}
	return prometheus.MustNewConstHistogram(waitsDesc, total, h.Sum.Seconds(), atMost)
}
