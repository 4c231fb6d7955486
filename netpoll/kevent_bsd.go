//go:build darwin || freebsd || netbsd || openbsd

package netpoll

import (
	"slices"

	"golang.org/x/sys/unix"
)

// The index is out of range if one of the constants differs from the system's.
var _ = [1]struct{}{}[(evAdd^unix.EV_ADD)|(evDelete^unix.EV_DELETE)|(evClear^unix.EV_CLEAR)|
	(evError^unix.EV_ERROR)|(evEOF^unix.EV_EOF)|(noteLowat^unix.NOTE_LOWAT)]

var systemFilters = [...]int{filterRead: unix.EVFILT_READ, filterWrite: unix.EVFILT_WRITE}

func openBackend() (backend, error) { return openKqueue(&systemKevents{}, &systemKevents{}) }

type systemKevents struct{ batch []unix.Kevent_t }

func (*systemKevents) open() (int, error) {
	kq, err := unix.Kqueue()
	if err == nil {
		unix.CloseOnExec(kq) // no race with a fork, which never passes on a kqueue
	}
	return kq, err
}

func (*systemKevents) change(kq int, c kevent) error {
	changes := [1]unix.Kevent_t{{Fflags: c.fflags}}
	unix.SetKevent(&changes[0], c.fd, systemFilters[c.filter], int(c.flags))
	changes[0].Data = c.data
	_, err := unix.Kevent(kq, changes[:], nil, nil)
	return err
}

func (s *systemKevents) collect(kq int, events []kevent, block bool) (int, error) {
	timeout := &unix.Timespec{}
	if block {
		timeout = nil
	}
	s.batch = slices.Grow(s.batch[:0], len(events))[:len(events)]
	n, err := unix.Kevent(kq, nil, s.batch, timeout)
	if err != nil {
		return 0, err
	}
	for i, got := range s.batch[:n] {
		events[i] = kevent{fd: int(got.Ident), flags: uint16(got.Flags), fflags: got.Fflags, data: int64(got.Data)}
		if got.Filter == unix.EVFILT_WRITE {
			events[i].filter = filterWrite
		}
	}
	return n, nil
}

func (*systemKevents) close(kq int) error { return unix.Close(kq) }
