package main

import (
	"fmt"
	"html"
	"math"
	"strings"
)

// The plot's edges, in pixels. The legend is to its right.
const curvesLeft, curvesRight, curvesTop, curvesBottom = 64.0, 560.0, 84.0, 340.0

// curveMarkers differ in shape and size, so that curves that coincide all show.
// The colours are the style sheet's c0 to c5.
var curveMarkers = []string{
	`<circle r="4.5" fill="currentColor"/>`,
	`<rect x="-6" y="-6" width="12" height="12"/>`,
	`<path d="M0 -5L5 0L0 5L-5 0Z"/>`,
	`<path d="M-8 0H8M0 -8V8"/>`,
	`<circle r="3"/>`,
	`<path d="M0 -7L7 5H-7Z"/>`,
}

// The chart paints its own background, so it is readable even where the reader's
// colour scheme and the page's differ.
const curvesStyle = `<style>
svg { color: #1f2328 } text { fill: currentColor } .page { fill: #fff } .grid { stroke: #d8dee4 } .faint { color: #59636e }
.curve { fill: none; stroke: currentColor; stroke-width: 1.5 } .c0 > path, .c5 > path { stroke-width: 3 } .c4 > path { stroke-dasharray: 5 4 }
.c0 { color: #0969da } .c1 { color: #bc4c00 } .c2 { color: #1a7f37 } .c3 { color: #a040a0 } .c4 { color: #59636e } .c5 { color: #0a8f9c }
@media (prefers-color-scheme: dark) {
svg { color: #e6edf3 } .page { fill: #0d1117 } .grid { stroke: #30363d } .faint { color: #9198a1 }
.c0 { color: #58a6ff } .c1 { color: #f0883e } .c2 { color: #56d364 } .c3 { color: #d2a8ff } .c4 { color: #9198a1 } .c5 { color: #39c5cf }
}
</style>`

// overloadChart draws the overload row's good requests against offered load, as SVG.
func overloadChart(r result, s settings) []byte {
	least, most := offeredLoads[0], offeredLoads[len(offeredLoads)-1]
	const highestShare = 1.1
	x := func(load float64) float64 {
		return curvesLeft + (curvesRight-curvesLeft)*math.Log(load/least)/math.Log(most/least)
	}
	y := func(share float64) float64 {
		return curvesBottom - (curvesBottom-curvesTop)*min(share/highestShare, 1)
	}

	var body strings.Builder
	for share := 0.0; share <= 1; share += 0.25 {
		fmt.Fprintf(&body, `<path class="grid" d="M%g %.1fH%g"/>`, curvesLeft, y(share), curvesRight)
		fmt.Fprintf(&body, `<text x="%g" y="%.1f" text-anchor="end">%.0f</text>`+"\n", curvesLeft-14, y(share)+4, share*s.capacity())
	}
	fmt.Fprintf(&body, `<text class="faint" x="%g" y="%.1f">capacity</text>`+"\n", curvesLeft, y(1)-6)
	for _, load := range offeredLoads {
		fmt.Fprintf(&body, `<text x="%.1f" y="%g" text-anchor="middle">%g×</text>`+"\n", x(load), curvesBottom+26, load)
	}
	// The first contender is drawn last, on top.
	for i := len(r.contenders) - 1; i >= 0; i-- {
		name, legendY := r.contenders[i].name, y(1)+26*float64(i)
		var line, markers strings.Builder
		mark := func(x, y float64) {
			fmt.Fprintf(&markers, `<g transform="translate(%.1f %.1f)">%s</g>`, x, y, curveMarkers[i%len(curveMarkers)])
		}
		for _, load := range offeredLoads {
			share := summarize(r.values(name, goodAt(load))).Center / s.capacity()
			fmt.Fprintf(&line, " %.1f %.1f", x(load), y(share))
			mark(x(load), y(share))
		}
		mark(curvesRight+48, legendY)
		fmt.Fprintf(&body, `<g class="curve c%d"><path d="M%s M%g %.1fh32"/>%s</g>`, i%len(curveMarkers), &line, curvesRight+32, legendY, &markers)
		fmt.Fprintf(&body, `<text x="%g" y="%.1f">%s</text>`+"\n", curvesRight+72, legendY+4, html.EscapeString(name))
	}
	return fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 880 404" font-family="sans-serif" font-size="13" role="img">
<title>Requests finished in time, against offered load</title>
%s
<rect class="page" width="100%%" height="100%%" rx="6"/>
<text x="16" y="30" font-size="17" font-weight="bold">Requests a second that finish within their deadline</text>
<text class="faint" x="16" y="52">A new peer for each: a %d ms handshake, %d ms of work, a %g s deadline. All have %d sockets and %d dials at once.</text>
<text class="faint" x="%g" y="390" text-anchor="middle">Offered load, as a multiple of capacity</text>
%s</svg>
`, curvesStyle, handshakeTime.Milliseconds(), workTime.Milliseconds(), overloadDeadline.Seconds(),
		s.size(overloadSockets), s.size(overloadDials), (curvesLeft+curvesRight)/2, &body)
}
