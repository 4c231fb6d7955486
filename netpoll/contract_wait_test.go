package netpoll_test

import (
	"net"
	"testing"

	"github.com/berth/berth/netpoll"
	"golang.org/x/sys/unix"
)

// Events that are already queued bring no new edge, so a Wait that only waited
// for one would sleep on them.
func TestWaitLosesNoWakeUpToEventsLeftBehind(t *testing.T) {
	onEachBackend(t, func(t *testing.T, r rig) {
		const sockets = 3
		wait := r.startBlockedWait()
		for token := range netpoll.Token(sockets) {
			near, _ := unixPair(t)
			r.add(near, token, netpoll.Writable)
		}
		must(t, r.outcome(wait))
		for range sockets {
			must(t, r.outcome(r.startWait()))
			must(t, r.outcome(r.startWait()))
			if events := r.poll(1); len(events) != 1 {
				t.Fatal("Wait consumed an event")
			}
		}
		r.wantSilence()
		wait = r.startBlockedWait()
		r.Interrupt()
		r.outcome(wait)
	})
}

func TestWaitSeesAnEventThatRacesIt(t *testing.T) {
	onEachBackend(t, func(t *testing.T, r rig) {
		near, far := unixPair(t)
		r.add(near, 1, netpoll.Readable)
		for range 200 {
			wait := r.startWait()
			far.send("x")
			must(t, r.outcome(wait))
			if events := r.poll(2); len(events) != 1 {
				t.Fatalf("got %+v, want one event", events)
			}
			near.drain()
		}
	})
}

func (r rig) wantEnded(wait <-chan error) {
	r.t.Helper()
	if err := r.outcome(wait); err != net.ErrClosed {
		r.t.Fatalf("Wait = %v, want a bare net.ErrClosed", err)
	}
}

func TestInterruptEndsEveryWaitAndNothingElse(t *testing.T) {
	onEachBackend(t, func(t *testing.T, r rig) {
		wait := r.startBlockedWait()
		r.Interrupt()
		r.wantEnded(wait)
		r.wantEnded(r.startWait())
		r.Interrupt()

		near, _ := unixPair(t)
		r.add(near, 1, netpoll.Writable)
		r.wantEnded(r.startWait())
		if events := r.poll(2); len(events) != 1 {
			t.Errorf("got %+v, want one event", events)
		}
	})
}

func TestCloseEndsWaitAndLeavesSocketsOpen(t *testing.T) {
	onEachBackend(t, func(t *testing.T, r rig) {
		near, far := unixPair(t)
		r.add(near, 1, netpoll.Hangup)
		wait := r.startBlockedWait()
		must(t, r.Close())
		r.wantEnded(wait)

		// These take the numbers that the Poller gave up, and must come to no harm.
		heir, otherHeir := unixPair(t)
		r.Interrupt()
		r.wantEnded(r.startWait())
		_, pollErr := r.Poll(make([]netpoll.Event, 1))
		for _, err := range []error{pollErr, r.Add(far.fd, 2, netpoll.Hangup), r.Modify(near.fd, 2, netpoll.Hangup), r.Remove(near.fd), r.Close()} {
			wantSyscallError(t, err, unix.EBADF)
		}
		for _, s := range []*socket{near, far, heir, otherHeir} {
			s.send("x")
		}
	})
}

func TestCloseMayRaceWait(t *testing.T) {
	for range 20 {
		onEachBackend(t, func(t *testing.T, r rig) {
			wait := r.startWait()
			must(t, r.Close())
			r.wantEnded(wait)
		})
	}
}
