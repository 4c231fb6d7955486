package prom_test

import (
	"context"
	"encoding/json"
	"expvar"
	"fmt"
	"log"
	"net/http/httptest"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/berth/berth/loop"
	"github.com/berth/berth/loop/prom"
)

// The label tells this loop from any other in the same registry.
func ExampleNewCollector() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	l, err := loop.New(loop.DefaultConfig())
	if err != nil {
		log.Fatal(err)
	}
	go l.Run(ctx)

	registry := prometheus.NewRegistry()
	prometheus.WrapRegistererWith(prometheus.Labels{"pool": "shards"}, registry).MustRegister(prom.NewCollector(l))
	handler := promhttp.HandlerFor(registry, promhttp.HandlerOpts{}) // serve this at /metrics

	page := httptest.NewRecorder()
	handler.ServeHTTP(page, httptest.NewRequest("GET", "/metrics", nil))
	for line := range strings.Lines(page.Body.String()) {
		if strings.HasPrefix(line, "berth_max_connections") {
			fmt.Print(line)
		}
	}
	// Output: berth_max_connections{pool="shards"} 200
}

// Stats marshals to JSON, so expvar needs neither this package nor Prometheus.
func Example_expvar() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	l, err := loop.New(loop.DefaultConfig())
	if err != nil {
		log.Fatal(err)
	}
	go l.Run(ctx)

	// expvar.Publish("berth", stats) puts this on /debug/vars.
	stats := expvar.Func(func() any {
		s, err := l.Stats(ctx)
		if err != nil {
			return err.Error()
		}
		return s
	})

	var published map[string]json.RawMessage
	if err := json.Unmarshal([]byte(stats.String()), &published); err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s of %s open\n", published["open"], published["max_connections"])
	// Output: 0 of 200 open
}
