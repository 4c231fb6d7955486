package main

import (
	"fmt"
	"html"
	"strings"
)

// serviceChart draws the service row as SVG, with a group of bars for each mix.
func serviceChart(r result, s settings) []byte {
	const left, right, top, bottom, barWidth = 24.0, 856.0, 116.0, 340.0, 28.0
	rateOf := func(c contender, m mix) float64 { return summarize(r.values(c.name, m.unit())).Center }
	highest := 1.0
	for _, c := range r.contenders {
		for _, m := range mixes {
			highest = max(highest, rateOf(c, m))
		}
	}
	var body strings.Builder
	centre := func(group int) float64 { return left + (right-left)*(float64(group)+0.5)/float64(len(mixes)) }
	for i, c := range r.contenders {
		legendX := 16 + 210*i
		fmt.Fprintf(&body, `<rect class="c%d" fill="currentColor" x="%d" y="69" width="12" height="12"/>`, i, legendX)
		fmt.Fprintf(&body, `<text x="%d" y="80">%s</text>`+"\n", legendX+18, html.EscapeString(c.name))
		for group, m := range mixes {
			x, height := centre(group)+barWidth*(float64(i)-float64(len(r.contenders))/2), (bottom-top)*rateOf(c, m)/highest
			fmt.Fprintf(&body, `<rect class="c%d" fill="currentColor" x="%.1f" y="%.1f" width="%g" height="%.1f"/>`, i, x+1, bottom-height, barWidth-2, height)
			fmt.Fprintf(&body, `<text x="%.1f" y="%.1f" font-size="11" text-anchor="middle">%.0f</text>`+"\n", x+barWidth/2, bottom-height-4, rateOf(c, m))
		}
	}
	for group, m := range mixes {
		fmt.Fprintf(&body, `<text x="%.1f" y="%g" text-anchor="middle">%s</text>`+"\n", centre(group), bottom+22, m.name)
	}
	return fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 880 380" font-family="sans-serif" font-size="13" role="img">
<title>Requests finished by a whole service, as its work shifts</title>
%s
<rect class="page" width="100%%" height="100%%" rx="6"/>
<text x="16" y="30" font-size="17" font-weight="bold">Requests a second that a whole service finishes</text>
<text class="faint" x="16" y="52">Clients, tenants and webhooks have %d sockets: under one cap with no settings, or split between standard pools.</text>
<path class="grid" d="M%g %gH%g"/>
%s</svg>
`, curvesStyle, s.serviceSlots(), left, bottom, right, &body)
}
