package libp2ppool_test

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p"
	rcmgr "github.com/libp2p/go-libp2p/p2p/host/resource-manager"
	"github.com/libp2p/go-libp2p/p2p/net/connmgr"

	"github.com/berth/berth/loop/internal/looptest"
	"github.com/berth/berth/loop/libp2ppool"
)

var chartFile = flag.String("chart", "", "have BenchmarkDHT draw its results in this SVG `file`")

const benchCallers, benchPuts, benchGets = 4, 20, 80

// softLimit trims far sooner than libp2p's default, which spares a connection for a minute.
func softLimit() libp2p.Option {
	manager := looptest.Must(connmgr.NewConnManager(overlayCap*3/4, overlayCap, connmgr.WithGracePeriod(time.Second), connmgr.WithSilencePeriod(time.Second)))
	return libp2p.ChainOptions(stockTCP, libp2p.ConnectionManager(manager))
}

// hardLimit keeps the soft one too, since the resource manager never closes a connection.
func hardLimit() libp2p.Option {
	limits := rcmgr.PartialLimitConfig{System: rcmgr.ResourceLimits{Conns: overlayCap}}.Build(rcmgr.InfiniteLimits)
	return libp2p.ChainOptions(softLimit(), libp2p.ResourceManager(looptest.Must(rcmgr.NewResourceManager(rcmgr.NewFixedLimiter(limits)))))
}

type contender struct {
	name  string
	limit func(*testing.B) libp2p.Option
	runs  []outcome
}

// A measure is one panel of the chart.
type measure struct {
	title, unit string
	of          func(outcome) float64
}

var measures = []measure{
	{"Most sockets on a host", "sockets", func(o outcome) float64 { return float64(o.mostSockets) }},
	{fmt.Sprint("Failed gets, of ", benchGets), "failed-gets", func(o outcome) float64 { return float64(o.failedGets) }},
	{fmt.Sprint("Short puts, of ", benchPuts), "short-puts", func(o outcome) float64 { return float64(o.shortPuts) }},
	{"Routing entries lost", "lost-entries", func(o outcome) float64 { return float64(o.lostEntries) }},
	{"Median get, ms", "ms/get", func(o outcome) float64 { return o.medianGet.Seconds() * 1000 }},
}

func (c *contender) median(m measure) float64 {
	var values []float64
	for _, run := range c.runs {
		values = append(values, m.of(run))
	}
	slices.Sort(values)
	return values[len(values)/2]
}

// BenchmarkDHT gives every host of a DHT the same limit, in each of three ways.
func BenchmarkDHT(b *testing.B) {
	contenders := []*contender{
		{name: "berth", limit: func(b *testing.B) libp2p.Option {
			return libp2ppool.Option(looptest.Start(b, looptest.Capped(overlayCap)))
		}},
		{name: "connection manager", limit: func(*testing.B) libp2p.Option { return softLimit() }},
		{name: "resource manager", limit: func(*testing.B) libp2p.Option { return hardLimit() }},
	}
	for _, c := range contenders {
		b.Run(c.name, func(b *testing.B) {
			if b.N > 1 {
				b.Fatal("each run needs a new overlay: use -benchtime 1x, and -count to repeat")
			}
			run := newOverlay(b, func() libp2p.Option { return c.limit(b) }).run(benchCallers, benchPuts, benchGets, func(int) {})
			c.runs = append(c.runs, run)
			b.ReportMetric(0, "ns/op")
			for _, m := range measures {
				b.ReportMetric(m.of(run), m.unit)
			}
		})
	}
	if *chartFile != "" {
		ran := slices.DeleteFunc(contenders, func(c *contender) bool { return len(c.runs) == 0 })
		looptest.Check(b, os.WriteFile(*chartFile, chart(ran), 0o644))
	}
}

// chart draws a panel of bars for each measure. It paints its own background, to suit any page.
func chart(contenders []*contender) []byte {
	const left, panelWidth, longestBar, top, rowHeight = 156, 144, 92.0, 92, 30
	var body strings.Builder
	for row, c := range contenders {
		fmt.Fprintf(&body, `<text x="16" y="%d">%s</text>`+"\n", top+row*rowHeight+14, c.name)
	}
	for panel, m := range measures {
		x, most := left+panel*panelWidth, 1.0
		for _, c := range contenders {
			most = max(most, c.median(m))
		}
		fmt.Fprintf(&body, `<text class="faint" font-size="12" x="%d" y="%d">%s</text>`+"\n", x, top-12, m.title)
		for row, c := range contenders {
			y, length := top+row*rowHeight, max(longestBar*c.median(m)/most, 1)
			fmt.Fprintf(&body, `<rect class="c%d" x="%d" y="%d" width="%.1f" height="20"/>`, row, x, y, length)
			fmt.Fprintf(&body, `<text x="%.1f" y="%d">%.0f</text>`+"\n", float64(x)+length+6, y+14, c.median(m))
		}
	}
	return fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 880 192" font-family="sans-serif" font-size="13" role="img">
<title>A libp2p DHT under berth and under libp2p's two limits</title>
<style>
text { fill: #1f2328 } .page { fill: #fff } .faint { fill: #59636e } .c0 { fill: #0969da } .c1 { fill: #bc4c00 } .c2 { fill: #1a7f37 }
@media (prefers-color-scheme: dark) {
text { fill: #e6edf3 } .page { fill: #0d1117 } .faint { fill: #9198a1 } .c0 { fill: #58a6ff } .c1 { fill: #f0883e } .c2 { fill: #56d364 }
}
</style>
<rect class="page" width="100%%" height="100%%" rx="6"/>
<text x="16" y="30" font-size="17" font-weight="bold">A libp2p DHT of %d hosts, each limited to %d connections</text>
<text class="faint" x="16" y="50">On loopback; shorter is better. A short put reached fewer than its %d replicas.</text>
%s</svg>
`, overlayHosts, overlayCap, replicas, &body)
}
