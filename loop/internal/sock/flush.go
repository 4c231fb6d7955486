package sock

import (
	"cmp"
	"time"

	"github.com/berth/berth/netpoll"
)

const (
	// pauseAfter is how long a flush may go without progress before it counts as paused.
	pauseAfter = time.Second
	// No event says that all is acknowledged, so a flush looks at growing intervals.
	firstLook, rarestLook, pausedLook = time.Millisecond, 16 * time.Millisecond, 100 * time.Millisecond
	// farewellBytes covers a TLS alert or a protocol's last word. Waiting for those
	// would add a round trip to every close.
	farewellBytes = 128
)

// CloseGently makes the coming close flush what has been written by then, and avoid
// a reset. The reactor may call it, once.
func (s *Socket) CloseGently() { s.state.Or(socketGentle) }

// AbandonFlush leaves what is unsent to the kernel. The reactor may call it.
func (s *Socket) AbandonFlush() { s.state.Or(socketAbandoned) }

// NeedsFlush reports whether there is unacknowledged data to wait for. The reactor may call it.
func (s *Socket) NeedsFlush() bool { return s.atRisk() > 0 }

// HasUnsent is NeedsFlush, except that it overlooks a protocol's last word.
func (s *Socket) HasUnsent() bool { return s.atRisk() > farewellBytes }

// atRisk returns how many bytes a reset could still drop, and waiting could save.
// After a hang-up no more input can come, so the kernel finishes unaided.
func (s *Socket) atRisk() (n int) {
	if s.beneath != nil && !s.is(socketHungUp|socketAbandoned) {
		return s.beneath.atRisk()
	}
	if !s.tcp || s.is(socketHungUp|socketAbandoned) || !s.Lent() && !s.is(socketWritten) {
		return 0
	}
	if s.Control(func(fd int) { n = netpoll.Unsent(fd) }); n == 0 {
		s.state.And(^socketWritten)
	}
	return n
}

// An InputRule says what a flush does with input. The other end may not read until it has finished writing.
type InputRule uint8

const (
	KeepInput InputRule = iota
	// DropIgnoredInput leaves it to a reader, until the flush has paused and none has caught up meanwhile.
	DropIgnoredInput
	DropInput
)

// Flush waits while NeedsFlush, and reports false if it is abandoned or stopped.
func (s *Socket) Flush(input InputRule) bool {
	left := s.atRisk()
	if left > 0 {
		s.owner.Flushing()
	}
	paused, reportAt := false, time.Now().Add(pauseAfter)
	for wait, caughtUp := firstLook, time.Now(); left > 0; {
		unread := input != KeepInput && s.lowest().HasUnread()
		if !unread {
			caughtUp = time.Now()
		} else if paused && time.Since(caughtUp) >= pauseAfter {
			input = DropInput
		}
		if input == DropInput {
			s.endReads()
			if s.discardInput(); unread {
				wait = firstLook // the other end may have much more to write
			}
		}
		select {
		case <-s.owner.Stopping():
			return false
		case <-time.After(wait):
		}
		before := left
		switch left = s.atRisk(); {
		case left != before:
			if paused {
				s.owner.FlushPaused(false)
			}
			paused, reportAt = false, time.Now().Add(pauseAfter)
		case time.Now().After(reportAt):
			s.owner.FlushPaused(true)
			paused, reportAt = true, reportAt.Add(pauseAfter)
		}
		if wait = min(2*wait, rarestLook); paused {
			wait = pausedLook
		}
	}
	return !s.is(socketAbandoned)
}

// prepareClose does what must come just before the descriptor is closed. Close
// includes it, but the wrapper of an adopted socket closes the descriptor unseen.
func (s *Socket) prepareClose() {
	if s.is(socketGentle) {
		if s.HasUnsent() {
			s.Flush(DropInput)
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
	if s.tcp && s.is(socketGentle) && s.is(socketAbandoned|socketHungUp) {
		s.Control(func(fd int) { unsent = netpoll.Unsent(fd) })
	}
	if unsent > 0 {
		s.discardInput()
		s.stopChecking()
	}
}

// lowest returns the socket that has the descriptor, if any has.
func (s *Socket) lowest() *Socket { return cmp.Or(s.beneath, s) }

// endReads makes a Read that is blocked return, as closing would. No later one sees input with a gap in it.
func (s *Socket) endReads() { _ = s.lowest().stream.SetReadDeadline(time.Unix(1, 0)) }

func (s *Socket) discardInput() {
	if s = s.lowest(); s.datagram {
		return
	}
	s.Control(func(fd int) {
		if netpoll.DiscardInput(fd) {
			s.NoteHangUp()
		}
	})
}
