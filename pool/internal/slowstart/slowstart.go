// Package slowstart finds how many dials one peer can take at once.
//
// Two at a time starve a far host, and no limit is a storm for one that is struggling. So the
// limit starts at two and, as in TCP, doubles with each round for as long as that goes well.
package slowstart

import "time"

const (
	// Initial is where the limit starts, and the least that it falls to.
	Initial = 2
	// A dial that takes slowFactor times as long as an unloaded one has queued at the server.
	slowFactor = 2
	// ceilingTime is how long a failure bounds the limit.
	ceilingTime = 10 * time.Second
)

// A Limit is one peer's. Its zero value is Initial. Its methods are told that a dial
// was the nth in flight when it started.
type Limit struct {
	// These count dials beyond Initial. ceiling bounds extra until ceilingEnds.
	extra, ceiling int32
	ceilingEnds    time.Duration
	unloaded       time.Duration
}

func (l *Limit) Dials() int { return Initial + int(l.extra) }

// Succeeded notes a good dial. waiting is how many callers want a connection.
func (l *Limit) Succeeded(now time.Duration, nth int, took time.Duration, waiting int) {
	if nth <= Initial {
		l.unloaded = took
	}
	if took > slowFactor*l.unloaded {
		l.extra = max(l.extra-1, 0)
	} else if waiting > l.Dials() && (now >= l.ceilingEnds || l.extra < l.ceiling) {
		l.extra++
	}
}

// Failed notes a dial that the peer refused or failed. That may be how it sheds load.
func (l *Limit) Failed(now time.Duration, nth int) {
	if nth <= Initial {
		return
	}
	ceiling := int32(nth - 1 - Initial)
	if now >= l.ceilingEnds {
		l.ceiling, l.ceilingEnds = ceiling, now+ceilingTime
	}
	l.ceiling = min(l.ceiling, ceiling)
	l.extra = min(l.extra, l.ceiling)
}

// Rest starts again, once nobody wants the peer. A ceiling stays for its time.
func (l *Limit) Rest(now time.Duration) {
	if l.extra = 0; now >= l.ceilingEnds {
		*l = Limit{}
	}
}

// Bounded reports whether a failure has set a ceiling, which Rest has yet to drop.
func (l *Limit) Bounded() bool { return l.ceilingEnds != 0 }
