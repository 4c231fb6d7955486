package loop_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/berth/berth/loop"
)

// wantStory checks all events since the last look, one to a line.
func (r *rig) wantStory(lines ...string) {
	r.t.Helper()
	var got []string
	for _, e := range r.happened() {
		line := strings.TrimSpace(fmt.Sprint(e.Type, " ", e.Peer))
		if e.ConnID != 0 {
			line += fmt.Sprint(" #", e.ConnID)
		}
		if e.Reason != loop.ReasonNone {
			line += fmt.Sprint(" ", e.Reason)
		}
		got = append(got, line)
	}
	equal(r.t, "the story", "\n"+strings.Join(got, "\n")+"\n", "\n"+strings.Join(lines, "\n")+"\n")
}

func TestEventsTellEachChangeInOrder(t *testing.T) {
	t.Parallel()
	recordEvents(t)
	r := start(t, capped(1), echoServer(t).forAll())
	r.use("a")
	r.wantStory("checkout_started a", "conn_created a #1", "conn_ready a #1", "checked_out a #1", "released a #1")
	held := r.checkout("b")
	r.wantStory("checkout_started b", "conn_closed a #1 evicted", "conn_created b #2", "conn_ready b #2", "checked_out b #2")
	r.ask("b")
	r.clear("b", loop.ClearOptions{Pause: true})
	held.Release()
	r.wantStory("checkout_started b", "peer_cleared b", "checkout_failed b", "released b #2", "conn_closed b #2 cleared")
	check(t, r.Resume(t.Context(), "b"))
	r.set("b", loop.PeerConfig{})
	r.set("b", loop.PeerConfig{Paused: true})
	check(t, r.RemovePeer(t.Context(), "b"))
	r.reconfigure(capped(2))
	check(t, r.Drain(t.Context()))
	r.wantStory("peer_resumed b", "peer_set b", "peer_set b", "peer_paused b", "peer_removed b", "reconfigured", "draining")
}

func TestEventsTellOfFailedTries(t *testing.T) {
	t.Parallel()
	recordEvents(t)
	cfg := capped(1)
	cfg.ConnectRetries, cfg.Peers = 1, map[string]loop.PeerConfig{"db": {Addrs: []string{refusingAddr(t)}}}
	r := start(t, cfg, loop.WithResolver(func(context.Context, string) (loop.Contact, error) { return loop.Contact{}, errRejected }))
	r.fails("db", nil)
	r.wantStory("peer_set db", "checkout_started db", "conn_created db #1", "conn_closed db #1 failed",
		"conn_created db #2", "conn_closed db #2 failed", "peer_unreachable db", "checkout_failed db")
	failure := r.fails("lost", errRejected)
	wantError(t, r.next(loop.EventResolveFailed).Err, errRejected)
	e := r.next(loop.EventCheckoutFailed)
	equal(t, "the error", wantFailure(t, e.Err, errRejected).Error(), failure.Error())
	equal(t, "Stage", e.Stage, failure.Stage)
	equal(t, "Duration", e.Duration, failure.Waited)
}

func TestPeerSetEventGivesTheLimitsInForce(t *testing.T) {
	t.Parallel()
	recordEvents(t)
	cfg := capped(8)
	cfg.MaxPerPeer, cfg.MaxConnecting, cfg.IdleTimeout, cfg.MaxLifetime = 5, 2, time.Minute, time.Hour
	r := start(t, cfg)
	r.set("db", loop.PeerConfig{Min: 1, Pinned: true, Paused: true})
	e := r.next(loop.EventPeerSet)
	equal(t, "Limits", *e.Limits, loop.Limits{Min: 1, Max: 5, MaxConnecting: 2, IdleTimeout: time.Minute, MaxLifetime: time.Hour, Pinned: true})
	equal(t, "Paused", e.Paused, true)
}

func TestCheckedOutEventSaysWhereTheWaitWent(t *testing.T) {
	t.Parallel()
	recordEvents(t)
	slow := newGate(t)
	r := start(t, capped(1), echoServer(t).forAll(), loop.WithHandshake(slow.handshake))
	// The wait in stage is made longer than all that went before it.
	outlast := func(began time.Time, stage loop.Stage) time.Duration {
		r.untilWaiting(stage, 1)
		wait := brief + 2*time.Since(began)
		time.Sleep(wait)
		return wait
	}
	wantWait := func(began time.Time, stage loop.Stage, least time.Duration) {
		e := r.next(loop.EventCheckedOut)
		equal(t, "Stage", e.Stage, stage)
		if e.Duration < least || e.Time.Before(began.Add(e.Duration)) || e.Time.After(time.Now()) {
			t.Fatalf("a wait from %v of at least %v gave %+v", began, least, e)
		}
	}
	began, waiter := time.Now(), r.ask("db")
	least := outlast(began, loop.StageHandshake)
	slow.open()
	held := r.granted(waiter)
	wantWait(began, loop.StageHandshake, least)

	began, waiter = time.Now(), r.ask("db")
	least = outlast(began, loop.StageSlot)
	held.Release()
	r.granted(waiter).Release()
	wantWait(began, loop.StageSlot, least)

	r.use("db")
	wantWait(began, loop.StageNone, 0)
}

func TestEventsThatDoNotFitAreCounted(t *testing.T) {
	t.Parallel()
	closed := make(chan loop.Event, 8)
	close(closed)
	for events, dropped := range map[chan loop.Event]uint64{make(chan loop.Event, 2): 3, make(chan loop.Event): 5, closed: 5, nil: 0} {
		r := start(t, capped(1), loop.WithEvents(events))
		r.use(echoServer(t).addr)
		equal(t, "EventsDropped", r.stats().EventsDropped, dropped)
	}
}
