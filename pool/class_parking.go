package pool

import (
	"time"

	"github.com/berth/berth/pool/internal/clock"
	"github.com/berth/berth/pool/internal/list"
)

// Of many parked classes only checksPerInput are asked after each input, and the rest within sweepDelay.
const checksPerInput, sweepDelay = 8, time.Millisecond

// parking holds the classes that their limits hold back. A limit depends on what every other
// class holds, so no change works out whom it frees: after any, the parked classes are asked in turn.
type parking struct {
	classes list.List[class]
	// unasked counts those that have not been asked since the ledgers' changes last differed from seen.
	unasked, seen int
	sweepDue      bool
	timer         timer
}

func (pk *parking) expire(*Pool) { pk.sweepDue = true }

func (k *class) park()        { k.keepIn(&k.all.queues.parking.classes, &k.lists.inParking, true) }
func (k *class) parked() bool { return k.lists.inParking.Listed() }

// mayReturn reports whether k could now take a step in a queue that it has left, or wants none.
func (k *class) mayReturn() bool {
	l := &k.lists
	return k.dials.queued()+k.warmUps.Len() == 0 ||
		!l.inWaiting.Listed() && k.dials.queued() > 0 && !k.heldByOwnLimits() ||
		!l.inLocal.Listed() && k.dials.firstWarm() != nil && !k.full() ||
		!l.inWarming.Listed() && k.nextWarmUp() != nil
}

// worthAdmitting reports whether anything has changed that may let a peer or an arrival through.
// Arrivals have no queue in their class, so they are tried whenever a limit may have moved.
func (pl *Pool) worthAdmitting() bool {
	cs, pk := &pl.classes, &pl.classes.queues.parking
	changes := cs.slots.Changes + cs.permits.Changes
	moved := changes != pk.seen
	if moved || pl.unsettled {
		pk.seen, pk.unasked = changes, pk.classes.Len()
	}
	return !pl.closed && pk.wakeOne(pl.clock) || pl.unsettled || moved && pl.inbound.arrivals > 0
}

// wakeOne wakes a class that its limits no longer hold back, and reports whether there was one.
func (pk *parking) wakeOne(clock *clock.Clock[expirer]) bool {
	for asked := 0; pk.unasked > 0 && pk.classes.Len() > 0; asked++ {
		if asked == checksPerInput && !pk.sweepDue {
			if pk.timer.Value = pk; !pk.timer.Queued() {
				clock.Arm(&pk.timer, clock.Now+sweepDelay)
			}
			return false
		}
		k := pk.classes.First()
		if pk.unasked--; k.mayReturn() {
			k.wake()
			return true
		}
		pk.classes.Push(&k.lists.inParking, k)
	}
	pk.sweepDue = false
	return false
}
