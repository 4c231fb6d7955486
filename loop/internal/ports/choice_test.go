package ports

import (
	"testing"
	"time"
)

func TestClientKeepsTheFirstConnectionThatIsNotTurnedAway(t *testing.T) {
	r := newRig(t)
	p := r.punch(client, 4, there, thereToo)
	first, second := p.dialled[0], p.dialled[1]
	first.connect()
	r.run(20 * ms)
	second.connect()
	first.hangUp()
	p.winsAfter(clientWait, second)
	equal(r, "open sockets", len(r.open), 1)
}

func TestServerWaitsLongerTheFurtherAwayTheClientIs(t *testing.T) {
	for _, c := range []struct {
		remotes    []string
		trip, want time.Duration
	}{
		{[]string{there}, 40 * ms, 290 * ms},
		{[]string{there}, 2 * sec, 2250 * ms},
		{[]string{there}, 0, 750 * ms},
		{[]string{there, thereToo}, 500 * ms, 2250 * ms},
	} {
		r := newRig(t)
		r.trip = c.trip
		p := r.punch(server, 4, c.remotes...)
		p.dialled[0].connect()
		p.winsAfter(c.want, p.dialled[0])
	}
}

func TestServerTakesAConnectionWithDataAtOnce(t *testing.T) {
	r := newRig(t)
	p := r.punch(server, 4, there, thereToo)
	p.dialled[0].connect()
	p.dialled[1].connect()
	r.run(10 * sec)
	equal(r, "the winner of two", p.won, nil)
	p.dialled[1].speak()
	equal(r, "the winner", p.won, p.dialled[1])
}

// The client has kept the second, and both its last ACK and its close are lost.
func TestServerWaitsForAConnectionThatItHasAnswered(t *testing.T) {
	r := newRig(t)
	p := r.punch(server, 4, there, thereToo)
	p.dialled[0].connect()
	p.dialled[1].answer()
	r.run(5 * sec)
	p.dialled[1].connect()
	p.dialled[0].hangUp()
	p.winsAfter(serverWait+contestedTrips*r.trip, p.dialled[1])
}

func TestServerGivesUpOnAnAnswerThatNeverArrives(t *testing.T) {
	r := newRig(t)
	p := r.punch(server, 4, there, thereToo)
	p.dialled[0].connect()
	p.dialled[1].answer()
	p.winsAfter(serverWait+contestedTrips*r.trip+maxAnswered, p.dialled[0])
}

func TestServerWaitsAgainAfterTurningAConnectionAway(t *testing.T) {
	r := newRig(t)
	r.listen()
	p := r.punch(server, 1, there)
	r.punch(server, 3, thereToo)
	p.dialled[0].connect()
	r.run(300 * ms)
	equal(r, "the second is open", r.isOpen(r.arrive(remapped)), false)
	p.winsAfter(serverWait+r.trip, p.dialled[0])
}

// silentArrival is an Arrival whose old descriptor closes when the test says.
type silentArrival struct {
	r             *rig
	conn          *fake
	spoke, closed bool
}

func (a *silentArrival) Silent() bool            { return !a.spoke }
func (a *silentArrival) Closed() bool            { return a.closed }
func (a *silentArrival) Surrender() (int, error) { return a.r.admit(a.conn).FD, nil }

func TestOnlyTheClientTakesOverASilentHandshakeWithItsPeer(t *testing.T) {
	for name, c := range map[string]struct {
		server, speaks, taken bool
		from                  string
	}{
		"client":        {from: remapped, taken: true},
		"server":        {from: remapped, server: true},
		"a stranger":    {from: stranger},
		"a late speech": {from: there, speaks: true},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.listen()
			p, a := r.prepare(c.server, 1, there), &silentArrival{r: r, conn: newFake(addr(c.from))}
			p.Consider(a.conn.Socket, a)
			r.run(3 * r.trip)
			a.spoke = c.speaks
			r.run(5 * sec)
			equal(r, "the winner while the handshake can still read", p.won, nil)
			a.closed = true
			r.run(step)
			equal(r, "taken", p.won == a.conn, c.taken)
		})
	}
}
