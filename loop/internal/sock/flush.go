package sock

import (
	"time"

	"github.com/berth/berth/netpoll"
)

const (
	// stallLimit is how long a flush may go without progress.
	stallLimit = time.Second
	// No event says that all is acknowledged, so a flush looks at these intervals.
	firstLook, rarestLook = time.Millisecond, 16 * time.Millisecond
	// farewellBytes covers a TLS alert or a protocol's last word. Waiting for those
	// would add a round trip to every close.
	farewellBytes = 128
)

// CloseGently makes the coming close flush what has been written by then, and avoid
// a reset. No wait outlasts stop. The reactor may call it, once.
func (s *Socket) CloseGently(stop <-chan struct{}) {
	s.stop = stop
	s.state.Or(socketGentle)
}

// NeedsFlush reports whether there is unacknowledged data to wait for. The reactor may call it.
func (s *Socket) NeedsFlush() bool { return s.atRisk() > 0 }

// atRisk returns how many bytes a reset could still drop, and waiting could save.
// After a hang-up no more input can come, so the kernel finishes unaided.
func (s *Socket) atRisk() (n int) {
	if !s.tcp || s.is(socketHungUp|socketStalled) || !s.Lent() && !s.is(socketWritten) {
		return 0
	}
	if s.Control(func(fd int) { n = netpoll.Unsent(fd) }); n == 0 {
		s.state.And(^socketWritten)
	}
	return n
}

// EndReads makes a Read that is blocked return, as closing would.
func (s *Socket) EndReads() { _ = s.stream.SetReadDeadline(time.Unix(1, 0)) }

// Flush waits while NeedsFlush, and reports false if that stalls or stop is closed.
// With discard it drops input meanwhile, which the other end may be blocked on.
func (s *Socket) Flush(stop <-chan struct{}, discard bool) bool {
	left := s.atRisk()
	if left > 0 {
		s.owner.Flushing()
	}
	for progressAt, pause := time.Now(), firstLook; left > 0; pause = min(2*pause, rarestLook) {
		if discard {
			s.discardInput()
		}
		select {
		case <-stop:
			return false
		case <-time.After(pause):
		}
		before := left
		if left = s.atRisk(); left != before {
			progressAt = time.Now()
		} else if time.Since(progressAt) >= stallLimit {
			s.state.Or(socketStalled)
			break
		}
	}
	return !s.is(socketStalled)
}

// prepareClose does what must come just before the descriptor is closed. Close
// includes it, but the wrapper of an adopted socket closes the descriptor unseen.
func (s *Socket) prepareClose() {
	if s.is(socketGentle) {
		if s.atRisk() > farewellBytes {
			s.Flush(s.stop, true)
		}
		s.discardInput()
	}
	s.stopChecking()
	s.stopLingering()
}

// protectUnsent comes before a Session's Close, which may read the input and may
// close the descriptor unseen. The input is dropped only if the flush has left data
// that a reset would lose.
func (s *Socket) protectUnsent() {
	unsent := 0
	if s.tcp && s.is(socketGentle) && s.is(socketStalled|socketHungUp) {
		s.Control(func(fd int) { unsent = netpoll.Unsent(fd) })
	}
	if unsent > 0 {
		s.discardInput()
		s.stopChecking()
	}
}

func (s *Socket) discardInput() {
	if s.datagram {
		return
	}
	s.Control(func(fd int) {
		if netpoll.DiscardInput(fd) {
			s.NoteHangUp()
		}
	})
}
