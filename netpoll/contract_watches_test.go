package netpoll_test

import (
	"testing"

	"github.com/berth/berth/netpoll"
	"golang.org/x/sys/unix"
)

func TestAddAndModifyReportWhatAlreadyHolds(t *testing.T) {
	onEachBackend(t, func(t *testing.T, r rig) {
		near, far := unixPair(t)
		far.send("x")
		r.add(near, 1, netpoll.Readable)
		r.want(netpoll.Event{Token: 1})
		must(t, r.Modify(near.fd, 2, netpoll.Readable))
		r.want(netpoll.Event{Token: 2})
		far.close()
		r.wantHangup(2)
		must(t, r.Modify(near.fd, 3, netpoll.Hangup))
		r.want(netpoll.Event{Token: 3, Hangup: true})
	})
}

func TestModifyLeavesNothingOfTheOldInterest(t *testing.T) {
	interests := []netpoll.Interest{netpoll.Hangup, netpoll.Readable, netpoll.Writable}
	onEachBackend(t, func(t *testing.T, r rig) {
		for _, from := range interests {
			for _, to := range interests {
				near, far := unixPair(t)
				far.send("x")
				r.add(near, 1, from)
				must(t, r.Modify(near.fd, 2, to))
				if to != netpoll.Hangup {
					r.want(netpoll.Event{Token: 2})
				}
				r.wantSilence()
			}
		}
	})
}

func TestRemoveAndCloseDropPendingEvents(t *testing.T) {
	onEachBackend(t, func(t *testing.T, r rig) {
		removed, far := unixPair(t)
		closed, _ := unixPair(t)
		r.add(removed, 1, netpoll.Writable)
		r.add(closed, 2, netpoll.Writable)
		must(t, r.Remove(removed.fd))
		closed.close()
		far.close()
		r.wantSilence()
		r.add(removed, 3, netpoll.Hangup)
		r.wantHangup(3)
	})
}

// This is how a socket passes to net.FileConn.
func TestDuplicateTakesOverAfterRemove(t *testing.T) {
	onEachBackend(t, func(t *testing.T, r rig) {
		near, far := unixPair(t)
		r.add(near, 1, netpoll.Writable)
		must(t, r.Remove(near.fd))
		fd, err := unix.Dup(near.fd)
		must(t, err)
		near.close()
		r.add(own(t, fd), 2, netpoll.Hangup)
		far.close()
		r.want(netpoll.Event{Token: 2, Hangup: true})
	})
}

func TestReusedDescriptorNumberGetsNoOldEvent(t *testing.T) {
	for name, room := range map[string]int{"event in the batch": 2, "event still queued": 1} {
		t.Run(name, func(t *testing.T) {
			onEachBackend(t, func(t *testing.T, r rig) {
				var dead [2]*socket
				for i := range dead {
					near, far := unixPair(t)
					far.close()
					r.add(near, netpoll.Token(i), netpoll.Hangup)
					dead[i] = near
				}
				batch := r.poll(room)
				if len(batch) != room {
					t.Fatalf("got %+v, want %d events", batch, room)
				}

				// Handling the first event closes the other socket, whose number a new one takes.
				const fresh = 7
				reused := dead[1-batch[0].Token]
				near, far := unixPair(t)
				must(t, unix.Dup2(near.fd, reused.fd))
				near.close()
				r.add(reused, fresh, netpoll.Readable)

				for _, e := range batch[1:] {
					if e.Token != 1-batch[0].Token {
						t.Errorf("%+v does not name the closed socket", e)
					}
				}
				r.wantSilence()
				far.send("x")
				r.want(netpoll.Event{Token: fresh})
			})
		})
	}
}

func TestSecondAddIsRefusedAndChangesNothing(t *testing.T) {
	onEachBackend(t, func(t *testing.T, r rig) {
		near, far := unixPair(t)
		r.add(near, 1, netpoll.Hangup)
		wantSyscallError(t, r.Add(near.fd, 2, netpoll.Readable), unix.EEXIST)
		far.send("x")
		r.wantSilence()
		far.close()
		r.wantHangup(1)
	})
}

func TestMisuseIsAnError(t *testing.T) {
	onEachBackend(t, func(t *testing.T, r rig) {
		near, far := unixPair(t)
		wantSyscallError(t, r.Modify(near.fd, 1, netpoll.Writable), unix.ENOENT)
		wantSyscallError(t, r.Remove(near.fd), unix.ENOENT)
		wantSyscallError(t, r.Add(near.fd, 1, netpoll.Writable+1), unix.EINVAL)
		closed := far.fd
		far.close()
		wantSyscallError(t, r.Add(closed, 1, netpoll.Writable), unix.EBADF)
		r.wantSilence()

		r.add(near, 2, netpoll.Hangup)
		wantSyscallError(t, r.Modify(near.fd, 3, netpoll.Writable+1), unix.EINVAL)
		r.wantHangup(2)
	})
}
