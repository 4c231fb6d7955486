package netpoll

import (
	"errors"
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

// faultyKevents fails the open or change whose turn comes when left reaches zero.
type faultyKevents struct {
	*keventModel
	left int
	// smuggled changes go in with the next collect.
	smuggled []kevent
}

func (f *faultyKevents) fails() bool {
	f.left--
	return f.left == 0
}

func (f *faultyKevents) open() (int, error) {
	if f.fails() {
		return -1, unix.ENOMEM
	}
	return f.keventModel.open()
}

func (f *faultyKevents) change(kq int, c kevent) error {
	if f.fails() {
		return unix.ENOMEM
	}
	return f.keventModel.change(kq, c)
}

func (f *faultyKevents) collect(kq int, events []kevent, block bool) (int, error) {
	changes := f.smuggled
	f.smuggled = nil
	return f.kevent(kq, changes, events, block)
}

func openFaulty(t *testing.T) (p *Poller, sys *faultyKevents, near, far int) {
	sys = &faultyKevents{keventModel: newKeventModel(t, KeventDialect{})}
	b, err := openKqueue(sys, sys)
	pair, pairErr := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err := errors.Join(err, pairErr); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		b.close()
		unix.Close(pair[0])
		unix.Close(pair[1])
	})
	return &Poller{b}, sys, pair[0], pair[1]
}

func TestKqueueThatFailsToOpenLeavesNoDescriptor(t *testing.T) {
	count := func() int {
		open, err := os.ReadDir("/proc/self/fd")
		if err != nil {
			t.Fatal(err)
		}
		return len(open)
	}
	for step := 1; step <= 4; step++ { // two queues, then two filters
		sys := &faultyKevents{keventModel: newKeventModel(t, KeventDialect{}), left: step}
		before := count()
		if _, err := openKqueue(sys, sys); !errors.Is(err, unix.ENOMEM) {
			t.Fatalf("step %d: got %v, want ENOMEM", step, err)
		}
		if after := count(); after != before {
			t.Errorf("step %d: %d descriptors, and %d before", step, after, before)
		}
	}
}

func TestKqueueAddThatFailsHalfWayLeavesNoFilter(t *testing.T) {
	p, sys, near, far := openFaulty(t)
	sys.left = 2
	if err := p.Add(near, 1, Writable); !errors.Is(err, unix.ENOMEM) {
		t.Fatalf("got %v, want ENOMEM", err)
	}
	unix.Shutdown(far, unix.SHUT_RDWR)
	if n, err := p.Poll(make([]Event, 2)); n != 0 || err != nil {
		t.Errorf("Poll = %d, %v; want nothing", n, err)
	}
}

func TestKqueueTakesAnErrorEntryForAHangup(t *testing.T) {
	p, sys, near, _ := openFaulty(t)
	if err := p.Add(near, 1, Hangup); err != nil {
		t.Fatal(err)
	}
	sys.smuggled = []kevent{{fd: near, filter: filterWrite, flags: evDelete}}
	events := make([]Event, 2)
	if n, err := p.Poll(events); n != 1 || err != nil || events[0].Token != 1 || !events[0].Hangup {
		t.Errorf("Poll = %d, %v, %+v; want a hang-up", n, err, events)
	}
}
