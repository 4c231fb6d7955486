package main

import (
	"fmt"
	"html"
	"math"
	"slices"
	"strings"

	"golang.org/x/perf/benchmath"
)

// The chart's axis is logarithmic, from 1/chartSpan to chartSpan.
const (
	chartSpan             = 8.0
	chartWidth            = 860
	plotLeft, plotWidth   = 320.0, 460.0
	plotTop, lineHeight   = 86, 20
	aheadFill, behindFill = "#2b7bba", "#d9822b"
)

// A bar says how many times better berth did than another contender.
type bar struct {
	label string
	benchmath.Summary
}

// bars compares berth with each contender that is not berth, by the rate or else
// by the figure of the row's last target. Where a target takes the best of
// several rivals, only that one is drawn.
func (r result) bars() (bars []bar) {
	if len(r.targets) == 0 || r.name == overloadRow || r.name == serviceRowName || !strings.HasPrefix(r.contenders[0].name, "berth") {
		return nil
	}
	outdone := map[string]bool{}
	subjects := []string{}
	for _, t := range r.targets {
		best := r.judge(t).rival
		for _, rival := range t.rivals {
			outdone[rival] = rival != best
		}
		subjects = append(subjects, t.subject)
	}
	for _, subject := range slices.Compact(subjects) {
		for _, c := range r.contenders {
			if outdone[c.name] || strings.HasPrefix(c.name, "berth") {
				continue
			}
			u, summary := rate, benchmath.Summary{}
			if r.values(subject, rate) != nil {
				summary = r.ratio(rate, subject, c.name)
			} else {
				u = r.targets[len(r.targets)-1].unit
				summary = r.ratio(u, c.name, subject)
			}
			bars = append(bars, bar{fmt.Sprintf("%s, %s against %s", headings[u], subject, c.name), summary})
		}
	}
	return bars
}

func chartX(ratio float64) float64 {
	if !(ratio > 0) {
		return plotLeft
	}
	offset := math.Log(ratio) / math.Log(chartSpan)
	return plotLeft + plotWidth*(1+min(max(offset, -1), 1))/2
}

// chart draws the ratios as SVG, on white so that it reads on a dark page too.
func chart(results []result) []byte {
	var grid, body strings.Builder
	y, level := plotTop, chartX(1)
	for _, r := range results {
		bars := r.bars()
		if len(bars) == 0 {
			continue
		}
		y += lineHeight
		fmt.Fprintf(&body, `<text x="12" y="%d" font-weight="bold">%s</text>`+"\n", y, html.EscapeString(r.title))
		for _, b := range bars {
			y += lineHeight
			x, fill := chartX(b.Center), aheadFill
			if b.Center < 1 {
				fill = behindFill
			}
			fmt.Fprintf(&body, `<text x="24" y="%d">%s</text>`, y, html.EscapeString(b.label))
			fmt.Fprintf(&body, `<rect x="%.1f" y="%d" width="%.1f" height="14" fill="%s"/>`, min(x, level), y-11, math.Abs(x-level), fill)
			fmt.Fprintf(&body, `<path d="M%.1f %dH%.1f" stroke="#222"/>`, chartX(b.Lo), y-4, chartX(b.Hi))
			fmt.Fprintf(&body, `<text x="%d" y="%d" text-anchor="end">%s×</text>`+"\n", chartWidth-12, y, formatRatio(b.Center))
		}
		y += lineHeight / 3
	}
	for ratio := 1 / chartSpan; ratio <= chartSpan; ratio *= 2 {
		fmt.Fprintf(&grid, `<path d="M%.1f %dV%d" stroke="#ddd"/>`, chartX(ratio), plotTop, y)
		fmt.Fprintf(&grid, `<text x="%.1f" y="%d" text-anchor="middle">%g×</text>`+"\n", chartX(ratio), plotTop-6, ratio)
	}
	return fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" font-family="sans-serif" font-size="12" fill="#222">
<rect width="100%%" height="100%%" fill="#fff"/>
<text x="12" y="22" font-size="15" font-weight="bold">How many times better berth does: right of 1× it is ahead, left of it behind</text>
<text x="12" y="40">Medians; lines show the spread; bars stop at the edge.</text>
<text x="12" y="56">%s</text>
%s%s</svg>
`, chartWidth, y+lineHeight/2, html.EscapeString(machine()), &grid, &body)
}
