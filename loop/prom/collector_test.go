package prom

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/berth/berth/loop"
	"github.com/berth/berth/loop/internal/looptest"
)

// newLoop returns a loop with two slots, on which every peer is one listener.
func newLoop(t *testing.T) *loop.Loop {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	cfg := loop.DefaultConfig()
	cfg.MaxConnections = 2
	l, err := loop.New(cfg, loop.WithResolver(func(context.Context, string) (loop.Contact, error) {
		return loop.Contact{Addrs: []string{listener.Addr().String()}}, nil
	}))
	if err != nil {
		t.Fatal(err)
	}
	return l
}

func runningLoop(t *testing.T) *loop.Loop {
	l := newLoop(t)
	looptest.Run(t, l)
	return l
}

func checkout(t *testing.T, l *loop.Loop, peer string) *loop.Conn {
	t.Helper()
	conn, err := l.Checkout(t.Context(), peer)
	if err != nil {
		t.Fatal(err)
	}
	return conn
}

// wantLines scrapes a registry that also checks Collect against Describe.
func wantLines(t *testing.T, register func(prometheus.Registerer), lines ...string) {
	t.Helper()
	registry := prometheus.NewPedanticRegistry()
	register(registry)
	page := httptest.NewRecorder()
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(page, httptest.NewRequest("GET", "/", nil))
	for _, line := range lines {
		if !strings.Contains(page.Body.String(), "\n"+line+"\n") {
			t.Errorf("no line %q", line)
		}
	}
	if t.Failed() {
		t.Log(page.Body)
	}
}

func TestNamesFollowPrometheusConventions(t *testing.T) {
	problems, err := testutil.CollectAndLint(NewCollector(runningLoop(t)))
	if err != nil || len(problems) > 0 {
		t.Fatal(problems, err)
	}
}

func TestMetricsShowWhatThePoolDid(t *testing.T) {
	l := runningLoop(t)
	checkout(t, l, "evicted").Release()
	checkout(t, l, "first")
	checkout(t, l, "second")
	replies := make(chan loop.Result, 2)
	l.Requests() <- loop.Request{Peer: "first", Reply: replies}
	l.Requests() <- loop.Request{Peer: "first", Reply: replies, Deadline: time.Now().Add(200 * time.Millisecond)}
	if result := <-replies; !errors.Is(result.Err, loop.ErrTimeout) {
		t.Fatalf("checkout from a full pool: %v", result.Err)
	}
	l.Requests() <- loop.Request{Peer: "first"}

	wantLines(t, func(r prometheus.Registerer) { r.MustRegister(NewCollector(l)) },
		`berth_max_connections 2`,
		`berth_open_connections 2`,
		`berth_connections{state="leased"} 2`,
		`berth_connections{state="idle"} 0`,
		`berth_waiters{stage="slot"} 1`,
		`berth_peers 3`,
		`berth_cached_contacts 1`,
		`berth_checkouts_total 4`,
		`berth_checkout_failures_total 1`,
		`berth_checkout_timeouts_total{stage="slot"} 1`,
		`berth_overload_timeouts_total 1`,
		`berth_dials_total 3`,
		`berth_evictions_total{kind="direct"} 1`,
		`berth_evictions_total{kind="punched"} 0`,
		`berth_connections_closed_total{reason="evicted"} 1`,
		`berth_dropped_messages_total{type="reply"} 1`,
		`berth_checkout_wait_seconds_count 4`)
}

func TestEachClassHasItsSeriesWhateverItsName(t *testing.T) {
	l, cfg := runningLoop(t), loop.DefaultConfig()
	cfg.Classes = map[string]loop.ClassConfig{"a\"}\n": {Match: []string{"pg/*"}, Max: 1}}
	if err := l.Reconfigure(t.Context(), cfg); err != nil {
		t.Fatal(err)
	}
	l.DeclareClass("\xff")
	checkout(t, l, "pg/1")
	replies := make(chan loop.Result, 2)
	l.Requests() <- loop.Request{Peer: "pg/2", Reply: replies}
	l.Requests() <- loop.Request{Peer: "pg/2", Reply: replies, Deadline: time.Now().Add(200 * time.Millisecond)}
	<-replies

	wantLines(t, func(r prometheus.Registerer) { r.MustRegister(NewCollector(l)) },
		`berth_class_open_connections{class="a\"}\n"} 1`,
		`berth_class_busy_slots{class="a\"}\n"} 1`,
		`berth_class_limit_slots{class="a\"}\n"} 1`,
		`berth_class_waiters{class="a\"}\n"} 1`,
		`berth_class_stage_waiters{class="a\"}\n",stage="class_limit"} 1`,
		`berth_class_served_checkouts_total{class="a\"}\n"} 1`,
		`berth_class_checkout_timeouts_total{class="a\"}\n"} 1`,
		`berth_checkout_timeouts_total{stage="class_limit"} 1`)
}

type fixedMetric struct{ prometheus.Metric }

func (f fixedMetric) Describe(ch chan<- *prometheus.Desc) { ch <- f.Desc() }
func (f fixedMetric) Collect(ch chan<- prometheus.Metric) { ch <- f.Metric }

func TestWaitBucketsAreCumulativeAndInSeconds(t *testing.T) {
	h := loop.Histogram{Bounds: []time.Duration{time.Millisecond, time.Second}, Counts: []uint64{1, 2, 4}, Sum: 9500 * time.Millisecond}
	wantLines(t, func(r prometheus.Registerer) { r.MustRegister(fixedMetric{waits(h)}) },
		`berth_checkout_wait_seconds_bucket{le="0.001"} 1`,
		`berth_checkout_wait_seconds_bucket{le="1"} 3`,
		`berth_checkout_wait_seconds_bucket{le="+Inf"} 7`,
		`berth_checkout_wait_seconds_sum 9.5`)
}

func TestPeersAddNoSeries(t *testing.T) {
	l := runningLoop(t)
	checkout(t, l, "first").Release() // the default class is known from now on
	before := testutil.CollectAndCount(NewCollector(l))
	for i := range 20 {
		checkout(t, l, fmt.Sprint("peer", i)).Release()
	}
	if after := testutil.CollectAndCount(NewCollector(l)); after != before || before == 0 {
		t.Fatalf("%d series with one peer, %d with twenty more", before, after)
	}
}

func TestTwoLoopsShareARegistry(t *testing.T) {
	busy, quiet := runningLoop(t), runningLoop(t)
	checkout(t, busy, "peer")
	wantLines(t, func(r prometheus.Registerer) {
		prometheus.WrapRegistererWith(prometheus.Labels{"pool": "busy"}, r).MustRegister(NewCollector(busy))
		prometheus.WrapRegistererWith(prometheus.Labels{"pool": "quiet"}, r).MustRegister(NewCollector(quiet))
	}, `berth_open_connections{pool="busy"} 1`, `berth_open_connections{pool="quiet"} 0`)
}

func TestScrapeFailsBeforeRunAndIsEmptyAfterIt(t *testing.T) {
	l := newLoop(t)
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(NewCollector(l))
	if _, err := registry.Gather(); err == nil || !strings.Contains(err.Error(), "Run") {
		t.Errorf("before Run: %v, want an error that names Run", err)
	}
	ctx, stop := context.WithCancel(t.Context())
	stop()
	if err := l.Run(ctx); err != nil {
		t.Fatal(err)
	}
	if families, err := registry.Gather(); err != nil || len(families) > 0 {
		t.Errorf("after Run: %d families, error %v", len(families), err)
	}
}
