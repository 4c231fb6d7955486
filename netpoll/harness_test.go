package netpoll_test

import (
	"errors"
	"os"
	"testing"
	"time"

	"github.com/berth/berth/netpoll"
	"golang.org/x/sys/unix"
)

// patience bounds a wait for something that must happen.
const patience = 30 * time.Second

type backend struct {
	name string
	open func(*testing.T) (*netpoll.Poller, error)
}

func openNative(*testing.T) (*netpoll.Poller, error) { return netpoll.Open() }

// A rig is a Poller under test.
type rig struct {
	*netpoll.Poller
	t *testing.T
}

func onEachBackend(t *testing.T, test func(*testing.T, rig)) {
	for _, b := range backends {
		t.Run(b.name, func(t *testing.T) {
			p, err := b.open(t)
			must(t, err)
			t.Cleanup(func() { p.Close() })
			test(t, rig{p, t})
		})
	}
}

func (r rig) add(s *socket, token netpoll.Token, in netpoll.Interest) {
	r.t.Helper()
	must(r.t, r.Add(s.fd, token, in))
}

func (r rig) poll(room int) []netpoll.Event {
	r.t.Helper()
	events := make([]netpoll.Event, room)
	n, err := r.Poll(events)
	must(r.t, err)
	return events[:n]
}

func (r rig) startWait() <-chan error {
	result := make(chan error, 1)
	go func() { result <- r.Wait() }()
	return result
}

// startBlockedWait returns once Wait has had time to return, and has not.
func (r rig) startBlockedWait() <-chan error {
	r.t.Helper()
	result := r.startWait()
	select {
	case err := <-result:
		r.t.Fatalf("Wait returned %v with nothing to report", err)
	case <-time.After(10 * time.Millisecond):
	}
	return result
}

func (r rig) outcome(wait <-chan error) error {
	r.t.Helper()
	select {
	case err := <-wait:
		return err
	case <-time.After(patience):
		r.t.Fatal("Wait is still blocked")
		return nil
	}
}

// next waits for one event.
func (r rig) next() netpoll.Event {
	r.t.Helper()
	for start := time.Now(); time.Since(start) < patience; {
		must(r.t, r.outcome(r.startWait()))
		if events := r.poll(8); len(events) == 1 {
			return events[0]
		} else if len(events) > 1 {
			r.t.Fatalf("got %+v, want one event", events)
		}
	}
	r.t.Fatal("Wait keeps returning with no event")
	return netpoll.Event{}
}

func (r rig) want(want netpoll.Event) {
	r.t.Helper()
	if got := r.next(); got != want {
		r.t.Fatalf("got %+v, want %+v", got, want)
	}
}

func (r rig) wantHangup(token netpoll.Token) {
	r.t.Helper()
	r.want(netpoll.Event{Token: token, Hangup: true})
}

func (r rig) wantSilence() {
	r.t.Helper()
	if events := r.poll(8); len(events) > 0 {
		r.t.Fatalf("got %+v, want no event", events)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantSyscallError(t *testing.T, err error, errno unix.Errno) {
	t.Helper()
	if _, wrapped := errors.AsType[*os.SyscallError](err); !wrapped || !errors.Is(err, errno) {
		t.Fatalf("got %#v, want a SyscallError with %q", err, errno)
	}
}
