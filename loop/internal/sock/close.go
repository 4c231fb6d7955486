package sock

import (
	"net"

	"github.com/berth/berth/netpoll"
)

// Close closes the descriptor, which frees the connection's slot.
func (s *Socket) Close() error {
	if s.state.Or(socketClosed)&socketClosed != 0 {
		return s.OpError("close", net.ErrClosed)
	}
	defer s.owner.Closed()
	s.prepareClose()
	return s.stream.Close()
}

// CloseIfQuiet closes the pool's own socket, unless that could block.
func (s *Socket) CloseIfQuiet() bool {
	gentle := s.is(socketGentle)
	if gentle && s.atRisk() > farewellBytes {
		return false
	}
	state := s.state.Load()
	if state >= socketCall || state&(socketClosed|socketExposed) != 0 || !s.state.CompareAndSwap(state, state|socketClosed) {
		return false
	}
	if gentle {
		s.discardInput()
	}
	s.stopChecking()
	_ = s.stream.Close()
	return true
}

// stopLingering undoes SO_LINGER, with which closing would block.
func (s *Socket) stopLingering() {
	if s.Lent() {
		s.Control(func(fd int) { _ = netpoll.StopLingering(fd) })
	}
}
