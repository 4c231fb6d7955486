package main

import (
	"cmp"
	"math"
	"slices"

	"golang.org/x/perf/benchmath"
)

// A target bounds one figure of subject: its ratio to the best of rivals, or with
// no rival the figure itself.
type target struct {
	limit   float64
	isFloor bool
	unit    unit
	subject string
	rivals  []string
	// ceiling, if set, is what the whole of a ratio's interval must stay under.
	ceiling float64
}

func atMost(limit float64, u unit, subject string, rivals ...string) target {
	return target{limit: limit, unit: u, subject: subject, rivals: rivals}
}

func atLeast(limit float64, u unit, subject string, rivals ...string) target {
	return target{limit: limit, isFloor: true, unit: u, subject: subject, rivals: rivals}
}

func (t target) withIntervalUnder(ceiling float64) target {
	t.ceiling = ceiling
	return t
}

func (t target) allows(value float64) bool {
	return value == t.limit || (value > t.limit) == t.isFloor
}

// A result holds each contender's samples, one for each round.
type result struct {
	row
	samples map[string][]sample
}

func (r result) values(contender string, u unit) (values []float64) {
	for _, s := range r.samples[contender] {
		if v, ok := s[u]; ok {
			values = append(values, v)
		}
	}
	return values
}

// summarize returns the median and its 95% confidence interval. Fewer than six
// values have no such interval, and get their range.
func summarize(values []float64) benchmath.Summary {
	sorted := benchmath.NewSample(slices.Clone(values), &benchmath.DefaultThresholds)
	s := benchmath.AssumeNothing.Summary(sorted, 0.95)
	if math.IsInf(s.Lo, 0) || math.IsInf(s.Hi, 0) {
		s.Lo, s.Hi = slices.Min(values), slices.Max(values)
	}
	return s
}

// ratio divides round by round, which cancels a machine's slow drift.
func (r result) ratio(u unit, subject, rival string) benchmath.Summary {
	var ratios []float64
	for round, s := range r.samples[subject] {
		ratios = append(ratios, s[u]/r.samples[rival][round][u])
	}
	return summarize(ratios)
}

// best returns the contender with the highest median if highest is set, else the lowest.
func (r result) best(u unit, contenders []string, highest bool) string {
	byMedian := func(a, b string) int {
		return cmp.Compare(summarize(r.values(a, u)).Center, summarize(r.values(b, u)).Center)
	}
	if highest {
		return slices.MaxFunc(contenders, byMedian)
	}
	return slices.MinFunc(contenders, byMedian)
}

// An outcome is how a target fared.
type outcome struct {
	target
	benchmath.Summary
	rival, verdict string
}

func (r result) judge(t target) outcome {
	o := outcome{target: t}
	if len(t.rivals) == 0 {
		values := r.values(t.subject, t.unit)
		o.Summary, o.verdict = summarize(values), "holds"
		o.Lo, o.Hi = slices.Min(values), slices.Max(values)
		if !t.allows(o.Lo) || !t.allows(o.Hi) { // one bad round breaks a bound of this kind
			o.verdict = "MISSED"
		}
		return o
	}
	o.rival = r.best(t.unit, t.rivals, t.isFloor)
	o.Summary, o.verdict = r.ratio(t.unit, t.subject, o.rival), "MISSED"
	if t.allows(o.Center) {
		o.verdict = "holds"
	}
	if t.allows(o.Center) && t.ceiling != 0 && o.Hi >= t.ceiling {
		o.verdict = "MISSED: the interval reaches " + formatRatio(t.ceiling)
	} else if t.allows(o.Lo) != t.allows(o.Hi) {
		o.verdict += ", within noise"
	}
	return o
}
