package sock

// The socket notes when bytes pass, so that the pool can tell a connection that is
// in use from a silent one. Once noted, more bytes cost one atomic load.
// The reactor may call the exported methods in this file.

const socketTraffic = socketReceived | socketSent

// noteTraffic records socketReceived or socketSent.
func (s *Socket) noteTraffic(direction uint64) {
	if s.state.Load()&(direction|socketReporting) == direction {
		return
	}
	if s.state.Or(direction)&socketReporting != 0 && s.state.And(^socketReporting)&socketReporting != 0 {
		s.owner.Traffic()
	}
}

// ReportTraffic says whether the next bytes are to be reported to the Owner, once.
func (s *Socket) ReportTraffic(report bool) { s.set(socketReporting, report) }

// TakeTraffic reports which way bytes have passed since it was last called.
func (s *Socket) TakeTraffic() (sent, received bool) {
	if !s.is(socketTraffic) {
		return false, false
	}
	was := s.state.And(^socketTraffic)
	return was&socketSent != 0, was&socketReceived != 0
}

// AwaitsSilentPeer reports whether a call is blocked on the other end, which has
// sent nothing since this was last asked.
func (s *Socket) AwaitsSilentPeer() bool {
	was := s.state.And(^socketTraffic)
	return was&socketReceived == 0 && was >= socketCall
}

// Reclaim takes the socket from its parked leases, unless it has had traffic or
// stillParked says no. Of Reclaim and a racing Resume, exactly one succeeds.
func (s *Socket) Reclaim(stillParked func() bool) bool {
	was := s.state.Load()
	return was&socketTraffic == 0 && stillParked() && s.state.CompareAndSwap(was, was|socketReclaimed)
}

// Resume counts as traffic, and reports false if the socket has been reclaimed or closed.
func (s *Socket) Resume() bool { return s.state.Or(socketSent)&(socketReclaimed|socketClosed) == 0 }

// Reclaimed reports whether Reclaim has succeeded.
func (s *Socket) Reclaimed() bool { return s.is(socketReclaimed) }
