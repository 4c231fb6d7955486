package pool

import (
	"cmp"
	"slices"
	"time"
)

// IncidentKind says what went wrong. Package loop documents each kind.
type IncidentKind uint8

const (
	IncidentTry IncidentKind = iota
	IncidentTimeout
	IncidentCheckout
	IncidentBroken
	IncidentLeak
	numIncidentKinds
)

const (
	// incidentsKept bounds each kind apart, so that a storm of timeouts hides no leak.
	incidentsKept = 32
	// A repeat after incidentGap starts a new count, and after incidentSpan an incident is no longer listed.
	incidentGap, incidentSpan = time.Minute, 5 * time.Minute
)

// An Incident is a failure or a leak, with its repeats. Its fields mean what those of loop.Incident do.
type Incident struct {
	Kind        IncidentKind
	Peer, Class string
	Stage       Stage
	Err         error
	Site        uintptr
	Count       int
	// Last is when it last happened.
	Last      time.Duration
	Recovered bool
}

// incidents remembers what has gone wrong lately, since a peer that fails is soon forgotten.
type incidents [numIncidentKinds][]Incident

// repeats reports whether next is i again. One line of code that leaks is one incident, whatever its peers.
func (i *Incident) repeats(next *Incident) bool {
	return i.Site == next.Site && i.Stage == next.Stage && (i.Site != 0 || i.Peer == next.Peer)
}

// add takes the place of the incident that next repeats, or else of the oldest.
func (in *incidents) add(next Incident, now time.Duration) {
	next.Count, next.Last = 1, now
	kept, oldest := in[next.Kind], 0
	for n := range kept {
		if i := &kept[n]; i.repeats(&next) {
			if now-i.Last < incidentGap {
				next.Count += i.Count
			}
			*i = next
			return
		} else if i.Last < kept[oldest].Last {
			oldest = n
		}
	}
	if len(kept) < incidentsKept {
		in[next.Kind] = append(kept, next)
	} else {
		kept[oldest] = next
	}
}

func (in *incidents) noteConnected(peer string) {
	for n := range in[IncidentTry] {
		if i := &in[IncidentTry][n]; i.Peer == peer {
			i.Recovered = true
		}
	}
}

// incident records i as p's.
func (r *report) incident(p *peer, i Incident) {
	i.Peer, i.Class = p.name, p.class.name()
	r.incidents.add(i, r.clock.Now)
}

// Incidents returns the recent failures and leaks, the latest first.
func (pl *Pool) Incidents() []Incident {
	all := slices.Concat(pl.report.incidents[:]...)
	all = slices.DeleteFunc(all, func(i Incident) bool { return pl.clock.Now-i.Last >= incidentSpan })
	slices.SortStableFunc(all, func(a, b Incident) int { return cmp.Compare(b.Last, a.Last) })
	return all
}
