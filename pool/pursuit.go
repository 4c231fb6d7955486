package pool

import (
	"reflect"
	"time"

	"github.com/berth/berth/timerheap"
)

// A pursuit is what a peer needs only while it wants a connection, or remembers a
// failure. Most peers are idle or cached, and share the pool's noPursuit, which stays
// zero. Marking a peer gives it one of its own.
type pursuit struct {
	// waiters is in order of arrival. The same ones are in its lineup.
	waiters list[Waiter]
	lineup
	// blockedAdoptions are those of its adoptions that wait for the peer's own limit.
	adoptions, blockedAdoptions list[Waiter]
	// retriedAdoption is the one of them that has gone back to the pool's queue.
	retriedAdoption *Waiter
	// massFailures counts its entries in the pool's list of that name.
	massFailures int

	dials list[Conn]
	// These count dials.
	reserving, handshaking int
	job                    *Job
	// search is set while it waits for a look-up, its own or another peer's.
	search *search
	retryState
	timer timer

	// gate is the one that it is queued at, or nil.
	gate     *gate
	rank     timerheap.Entry[*peer]
	queuedAt time.Duration
	// headStart is how much more time than usual it needed when it was ranked. By deadline
	// alone, an overloaded queue would reach a slow peer only when that was too late.
	headStart time.Duration

	stageLog
}

// sparePursuits absorbs ordinary turnover without pinning a burst's memory.
const sparePursuits = 64

type pursuits struct {
	noPursuit      pursuit
	unusedPursuits []*pursuit
}

func (pl *Pool) beginPursuit(p *peer) {
	if n := len(pl.unusedPursuits); n > 0 {
		p.pursuit, pl.unusedPursuits = pl.unusedPursuits[n-1], pl.unusedPursuits[:n-1]
	} else {
		p.pursuit = new(pursuit)
	}
	p.timer.Value, p.rank.Value = p, p
}

// endPursuitIfOver runs when p has been advanced.
func (pl *Pool) endPursuitIfOver(p *peer) {
	if p.waiters.len+p.adoptions.len+p.dials.len+p.massFailures > 0 || p.job != nil || p.search != nil || p.gate != nil {
		return
	}
	_, timed := p.timer.Deadline()
	if timed || p.stage != StageNone || p.inList.list == &pl.warmQueue || !reflect.ValueOf(&p.retryState).Elem().IsZero() {
		return
	}
	if len(pl.unusedPursuits) < sparePursuits {
		*p.pursuit = pursuit{}
		pl.unusedPursuits = append(pl.unusedPursuits, p.pursuit)
	}
	p.pursuit = &pl.noPursuit
}
