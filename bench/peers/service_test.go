package main

import (
	"bytes"
	"encoding/xml"
	"testing"
)

func TestSplitsUseEverySlotAndNoMore(t *testing.T) {
	for s, want := range map[split][3]int{{1, 1, 0}: {30, 30, 0}, {2, 2, 1}: {24, 24, 12}, {7, 3.5, 4.5}: {28, 14, 18}} {
		if clients, tenants, webhooks := s.of(60); [3]int{clients, tenants, webhooks} != want {
			t.Errorf("%v gave %d, %d and %d; want %v", s, clients, tenants, webhooks, want)
		}
	}
}

func TestServiceChartScalesItsBars(t *testing.T) {
	figures := sample{}
	for _, m := range mixes {
		figures[m.unit()] = 50
	}
	figures[mixes[0].unit()] = 100
	svg := serviceChart(result{row{contenders: []contender{{name: "a<b"}}}, map[string][]sample{"a<b": {figures}}}, settings{Shrink: 1})
	if err := xml.Unmarshal(svg, new(struct{})); err != nil {
		t.Error(err)
	}
	if bytes.Count(svg, []byte(`height="224.0"`)) != 1 || bytes.Count(svg, []byte(`height="112.0"`)) != len(mixes)-1 {
		t.Errorf("want one whole bar, and the rest half as high:\n%s", svg)
	}
}
