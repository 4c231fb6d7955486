package ports

import (
	"errors"
	"fmt"
	"slices"
	"syscall"
	"testing"
	"time"
)

func TestAddressesTakeTurnsInOneSlot(t *testing.T) {
	r := newRig(t)
	p := r.punch(client, 1, there, thereToo)
	r.run(2*clientTurn + step)
	equal(r, "addresses while silent", fmt.Sprint(p.order), "[0 1 0]")
	p.dialled[0].refuse()
	r.run(step)
	equal(r, "addresses after a refusal", fmt.Sprint(p.order), "[0 1 0 1]")
	p.dialled[1].answer()
	r.run(3 * clientTurn)
	p.dialled[1].connect()
	p.winsAfter(clientWait, p.dialled[1])
}

func TestTwoEndsWithOneSlotEachComeToBeOnTheSameAddress(t *testing.T) {
	for skew := time.Duration(0); skew < 4*sec; skew += 100 * ms {
		r := newRig(t)
		a := r.punch(client, 1, there, thereToo)
		r.run(skew)
		b := r.punch(server, 1, there, thereToo)
		for together, start := time.Duration(0), r.now; together < 500*ms; together += step {
			if r.run(step); a.order[len(a.order)-1] != b.order[len(b.order)-1] {
				together = -step
			}
			equal(r, fmt.Sprint("in time with a skew of ", skew), r.now-start < 6*sec, true)
		}
	}
}

func TestPunchListensAndDialsMoreAsItsSlotsGrow(t *testing.T) {
	r := newRig(t)
	p := r.punch(client, 1, there, thereToo)
	for _, want := range []int{1, 2, 3, 3} {
		equal(r, fmt.Sprint("sockets in ", p.slots, " slots"), len(r.open), want)
		p.slots++
		r.run(step)
	}
}

func TestADialGivesItsSlotToAConnectionThatHasArrived(t *testing.T) {
	for slots, listener := range map[int]bool{1: true, 2: false} {
		r := newRig(t)
		if listener {
			r.listen()
		}
		p := r.punch(client, slots, there)
		p.winsAfter(step, r.arrive(remapped))
	}
}

func TestAPunchWithOneSlotLeavesAPortThatHasLostItsListener(t *testing.T) {
	r := newRig(t)
	ln := r.listen()
	p := r.punch(client, 1, there)
	ln.Close()
	equal(r, "open sockets", len(r.open), 1)
	p.dialled[0].connect()
	p.winsAfter(clientWait, p.dialled[0])
}

func TestAnAddressThatIsRuledOutIsNeitherDialledAgainNorAccepted(t *testing.T) {
	r, forbidden := newRig(t), errors.New("forbidden")
	p := r.prepare(client, 4, there, thereToo)
	p.refuse = map[int]error{0: forbidden}
	r.run(5 * sec)
	equal(r, "addresses", fmt.Sprint(p.order), "[0 1]")
	equal(r, "its connection is open", r.isOpen(r.arrive(there)), false)
	p.refuse[1] = errors.New("forbidden too")
	p.dialled[1].refuse()
	r.run(step)
	equal(r, "the error", p.err, forbidden)
}

func TestAListenersConnectionWaitsInAPunchsSlotForALimitedTime(t *testing.T) {
	r := newRig(t)
	r.listen()
	r.punch(client, 3, there)
	first := r.arrive(stranger)
	r.run(maxHeld - step)
	conn, _, _ := r.Accept()
	equal(r, "what is accepted in time", conn, first.Socket)
	r.listeners++

	for range refusalsPerRound + 10 {
		r.arrive(stranger)
	}
	r.run(maxHeld)
	equal(r, "left in the queue after one round", len(r.backlog), 9)
	r.run(maxHeld)
	equal(r, "an arrival after two", r.Arrivals(), 0)
}

func TestLateSocketsOfAWonPunchAreRejectedForAWhile(t *testing.T) {
	r := newRig(t)
	r.listen()
	p := r.punch(client, 4, there, thereToo)
	p.dialled[0].connect()
	r.run(clientWait + contestedTrips*r.trip + rejectLateFor - step)
	r.listeners++
	for _, wantOpen := range []bool{false, true} {
		late := r.arrive(thereToo)
		r.Accept()
		equal(r, "it is open", r.isOpen(late), wantOpen)
		r.run(step)
	}
}

func TestDatagramsStayNearUntilTheOtherEndHasHadTimeToStart(t *testing.T) {
	for _, c := range []struct {
		remote        string
		try, wantNear time.Duration
	}{{there, time.Minute, openersFor}, {there, sec, sec / 2}, {"[2001:db8::2]:7000", time.Minute, 0}} {
		r := newRig(t)
		p := r.prepare(client, 1, c.remote)
		p.Datagram, p.Deadline = true, r.now+c.try
		p.Round()
		r.run(2 * sec)
		f := p.dialled[0]
		equal(r, "time with a low TTL", time.Duration(slices.Index(f.ttls, 64))*step, c.wantNear)
		f.answer()
		f.speak()
		f.speak()
		equal(r, "the winner", p.won, f)
	}
}

func TestDatagramPunchOutwaitsARefusalBehindTheFirstDatagram(t *testing.T) {
	r := newRig(t)
	p := r.prepare(client, 1, there)
	p.Datagram = true
	p.Round()
	f := p.dialled[0]
	f.answer()
	f.speak()
	f.refuse()
	equal(r, "the winner before the refusal has been taken", p.won, nil)
	f.answer()
	p.winsAfter(step, f)
}

func TestPairOfPortsThatStaysInUseEndsThePunchWithThatCause(t *testing.T) {
	r := newRig(t)
	p := r.prepare(client, 2, there)
	p.refuse = map[int]error{0: ErrPairInUse}
	r.run(pairInUseFor)
	equal(r, "the error while the pair may yet come free", p.err, nil)
	r.run(step)
	equal(r, "the error", p.err, ErrPairInUse)
}

func TestOnlyARefusedPunchThatCannotListenIgnoresResets(t *testing.T) {
	for slots, want := range map[int]bool{1: true, 2: false} {
		r := newRig(t)
		p := r.punch(client, slots, there)
		equal(r, "at first", p.dialled[0].ignoresResets, false)
		p.dialled[0].refuse()
		r.run(step)
		equal(r, "after a refusal", p.dialled[0].ignoresResets, want)
		p.dialled[0].connect()
		equal(r, "once connected", p.dialled[0].ignoresResets, false)
	}
}

func TestAPunchWithNoSlotToAcceptInHoldsUpTheListenerOnlyBriefly(t *testing.T) {
	r := newRig(t)
	r.listen()
	p := r.punch(server, 1, there)
	p.dialled[0].answer()
	first, second := r.arrive(stranger), r.arrive(stranger)
	r.run(maxHeldUp - step)
	equal(r, "arrivals while they may be the punch's", r.Arrivals(), 0)
	r.run(step)
	equal(r, "arrivals after that", r.Arrivals(), 2)
	for _, want := range []*fake{first, second} {
		r.listeners++
		conn, _, _ := r.Accept()
		equal(r, "what is accepted", conn, want.Socket)
	}
	r.run(step)
	r.arrive(there)
	equal(r, "arrivals once the queue has been empty", r.Arrivals(), 0)
	p.dialled[0].connect()
	p.winsAfter(serverWait+r.trip, p.dialled[0])
}

func TestAPunchsConnectionThatTheListenerAcceptsIsKeptIfItHasData(t *testing.T) {
	for _, data := range []bool{false, true} {
		r := newRig(t)
		r.listen()
		p := r.punch(server, 1, there, thereToo)
		p.dialled[0].answer()
		other := r.arrive(thereToo)
		other.data = data
		r.run(maxHeldUp)
		r.listeners++
		_, _, err := r.Accept()
		r.listeners--
		equal(r, "the Listener's result", err, error(syscall.EAGAIN))
		r.run(step)
		equal(r, "it has won", p.won == other, data)
		equal(r, "the dial is open", r.isOpen(p.dialled[0]), !data)
	}
}
