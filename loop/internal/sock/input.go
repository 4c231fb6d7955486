package sock

import (
	"context"
	"net"
	"reflect"
	"slices"
	"sync/atomic"
	"time"

	"github.com/berth/berth/netpoll"
)

// NoteRead records that a holder has read something.
func (s *Socket) NoteRead() {
	s.NoteUse()
	if s.is(socketSpokeFirst) {
		s.set(socketWroteLast, false)
	} else {
		s.set(socketWroteLast|socketUnprompted, false)
	}
}

// NoteWritten records that a holder has written something.
func (s *Socket) NoteWritten() {
	state := s.state.Load()
	if state&(socketUnprompted|socketSpokeFirst) == socketUnprompted {
		s.state.Or(socketSpokeFirst)
	}
	switch state & (socketUsed | socketWroteLast) {
	case 0:
		s.state.Or(socketUsed | socketWroteLast)
	case socketUsed:
		s.state.Or(socketWroteLast | socketAnswered)
	}
}

// Answered reports whether a write has followed a read.
func (s *Socket) Answered() bool { return s.is(socketAnswered) }

// NoteUse records that a holder may have read or written without going through s.
func (s *Socket) NoteUse() {
	if !s.Used() {
		s.state.Or(socketUsed)
	}
}

// ForgetUse ends a handshake, whose reads and writes are no holder's.
func (s *Socket) ForgetUse() { s.set(socketUsed|socketWroteLast|socketAnswered, false) }

// Used reports whether a holder has read or written.
func (s *Socket) Used() bool { return s.is(socketUsed) }

// WroteLast reports whether a holder has written, and read nothing since.
func (s *Socket) WroteLast() bool { return s.is(socketWroteLast) }

// HasUnread reports whether the kernel holds input. The reactor may call it.
func (s *Socket) HasUnread() (unread bool) {
	s.Control(func(fd int) {
		n, _ := netpoll.Peek(fd) // the poller reports a failure as a hang-up
		unread = n > 0
	})
	return unread
}

// FromBuffers calls read, which reads from wire, so that it gets only what the wrappers
// above s hold already. It makes no system call.
func (s *Socket) FromBuffers(wire net.Conn, read func()) {
	if !s.adopted {
		s.state.Or(socketTrying | socketMuted)
		defer s.state.And(^(socketTrying | socketMuted))
	} else if wire.SetReadDeadline(time.Unix(1, 0)) == nil {
		defer wire.SetReadDeadline(time.Time{})
	} else {
		return
	}
	read()
}

// Clean reports whether wire, which is s or a wrapper around it, works and has nothing
// to read. If not, it may have read into scratch, and the connection must be closed.
func (s *Socket) Clean(wire net.Conn, scratch []byte) bool {
	if s.beneath != nil {
		return s.cleanIfHidden(wire, scratch)
	}
	_, isTLS := wire.(interface{ HandshakeContext(context.Context) error })
	if !isTLS && s.WrappedBy(wire) {
		return s.clean(wire, scratch, reflect.TypeOf(wire))
	}
	return s.clean(wire, scratch, nil)
}

// cleanIfHidden is Clean for a wrapper that hides the pool's own socket. That may ignore
// deadlines, so it is the socket beneath that makes the read return. A wrapper that reads in
// the background would wait all the same, and so is not read.
func (s *Socket) cleanIfHidden(wire net.Conn, scratch []byte) bool {
	if s.beneath.Busy() {
		return !s.beneath.HasUnread()
	}
	clean, wrapper := false, reflect.TypeOf(s.stream)
	select {
	case <-guarded(func() error { clean = s.beneath.clean(wire, scratch, wrapper); return nil }):
		if clean {
			promptTypes.add(wrapper)
		}
		return clean
	case <-time.After(WrapperGrace):
		if !promptTypes.has(wrapper) {
			fragileTypes.add(wrapper)
		}
		return false
	}
}

// clean is given the type of a wrapper that may be fragile, or nil.
func (s *Socket) clean(wire net.Conn, scratch []byte, wrapper reflect.Type) bool {
	foreign := wrapper != nil
	if foreign && (s.adopted || fragileTypes.has(wrapper)) && s.knownEmpty() {
		return true
	}
	if n, err := s.TryRead(wire, scratch, 0); n > 0 || err != nil {
		return false
	}
	if !foreign || s.adopted {
		return true
	}
	s.set(socketAsked, false)
	s.FromBuffers(wire, func() { _, _ = wire.Read(scratch) })
	if !s.is(socketAsked) {
		fragileTypes.add(wrapper)
	}
	return s.is(socketAsked)
}

// A fragile wrapper, such as one around a flate.Reader, never reads again after a
// timeout. The first look through one costs its connection. From then on, wrappers of
// its type are read only when their socket has input.
var fragileTypes typeSet

// promptTypes have passed a look. If a later one is slow, the machine is to blame, and
// that must not end the looks through all wrappers of the type.
var promptTypes typeSet

type typeSet struct {
	current atomic.Pointer[[]reflect.Type]
}

func (set *typeSet) has(wrapper reflect.Type) bool {
	types := set.current.Load()
	return types != nil && slices.Contains(*types, wrapper)
}

// add may lose a race with itself, which the next look makes up for.
func (set *typeSet) add(wrapper reflect.Type) {
	if set.has(wrapper) {
		return
	}
	types := []reflect.Type{wrapper}
	if known := set.current.Load(); known != nil {
		types = append(types, *known...)
	}
	set.current.Store(&types)
}
