package sock

import (
	"time"

	"github.com/berth/berth/netpoll"
)

// An end that says goodbye listens on for only a second. The kernel accepts a write long
// after that, so the socket must refuse it. The reactor's word on a hang-up will not do:
// on a busy machine that can come more than a second late.

// hangUpRecheck is how long the kernel's word that there is no hang-up is trusted, so
// that most writes on a busy connection make no second system call.
const hangUpRecheck = time.Millisecond

var origin = time.Now()

// NoteHangUp records that the other end has closed, half-closed or gone. The reactor may call it.
func (s *Socket) NoteHangUp() { s.state.Or(socketHungUp) }

// HungUp is true after NoteHangUp, and otherwise asks the kernel. The reactor may call it.
func (s *Socket) HungUp() bool {
	if s.beneath != nil && s.beneath.HungUp() {
		s.NoteHangUp()
	}
	if !s.is(socketHungUp) && !s.datagram {
		s.Control(func(fd int) {
			if netpoll.HungUp(fd) {
				s.NoteHangUp()
			}
		})
	}
	return s.is(socketHungUp)
}

// SetUnprompted says whether a lease's writes are messages of this end's own, and not
// answers. A lease that reads before it writes is answering. The reactor may call it.
func (s *Socket) SetUnprompted(unprompted bool) {
	s.set(socketSpokeFirst, false)
	s.set(socketUnprompted, unprompted)
}

// Unheard reports whether a write would be an unprompted message to a peer that has hung up.
func (s *Socket) Unheard() bool {
	if !s.is(socketUnprompted) {
		return false
	}
	now := time.Since(origin)
	if now < time.Duration(s.trustedUntil.Load()) {
		return s.is(socketHungUp)
	}
	hungUp := s.HungUp()
	s.trustedUntil.Store(int64(now + hangUpRecheck))
	return hungUp
}
