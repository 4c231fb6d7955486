// Package incidents remembers what has gone wrong lately, since a peer that fails is soon forgotten.
package incidents

import (
	"cmp"
	"slices"
	"time"
)

// Kind says what went wrong. Package loop documents each kind.
type Kind uint8

const (
	Try Kind = iota
	Timeout
	Checkout
	Broken
	Leak
	numKinds
)

func (k Kind) String() string { return [...]string{"try", "timeout", "checkout", "broken", "leak"}[k] }

const (
	// perKind bounds each kind apart, so that a storm of timeouts hides no leak.
	perKind = 32
	// A repeat after gap starts a new count, and after span an incident is no longer listed.
	gap, span = time.Minute, 5 * time.Minute
)

// An Incident is a failure or a leak, with its repeats. Its fields mean what those of loop.Incident do.
type Incident[Stage comparable] struct {
	Kind        Kind
	Peer, Class string
	Stage       Stage
	Err         error
	Site        uintptr
	Count       int
	// Last is when it last happened.
	Last      time.Duration
	Recovered bool
}

// A Log holds the incidents of each kind. Its zero value is empty.
type Log[Stage comparable] [numKinds][]Incident[Stage]

// repeats reports whether next is i again. One line of code that leaks is one incident, whatever its peers.
func (i *Incident[Stage]) repeats(next *Incident[Stage]) bool {
	return i.Site == next.Site && i.Stage == next.Stage && (i.Site != 0 || i.Peer == next.Peer)
}

// Add takes the place of the incident that next repeats, or else of the oldest.
func (l *Log[Stage]) Add(next Incident[Stage], now time.Duration) {
	next.Count, next.Last = 1, now
	kept, oldest := l[next.Kind], 0
	for n := range kept {
		if i := &kept[n]; i.repeats(&next) {
			if now-i.Last < gap {
				next.Count += i.Count
			}
			*i = next
			return
		} else if i.Last < kept[oldest].Last {
			oldest = n
		}
	}
	if len(kept) < perKind {
		l[next.Kind] = append(kept, next)
	} else {
		kept[oldest] = next
	}
}

// Connected marks the failed tries of a peer as recovered.
func (l *Log[Stage]) Connected(peer string) {
	for n := range l[Try] {
		if i := &l[Try][n]; i.Peer == peer {
			i.Recovered = true
		}
	}
}

// Recent returns the incidents of the last minutes, the latest first.
func (l *Log[Stage]) Recent(now time.Duration) []Incident[Stage] {
	all := slices.DeleteFunc(slices.Concat(l[:]...), func(i Incident[Stage]) bool { return now-i.Last >= span })
	slices.SortStableFunc(all, func(a, b Incident[Stage]) int { return cmp.Compare(b.Last, a.Last) })
	return all
}
