package ports

import (
	"slices"
	"syscall"
)

// HasArrival reports whether a Listener has a connection waiting.
func (s *Set) HasArrival() bool { return len(s.queue) > 0 }

// Accept returns the next connection of the Listener whose turn it is, or a bare
// EAGAIN. The caller must have a slot for it.
func (s *Set) Accept() (Socket, *Listener, error) {
	if len(s.queue) == 0 {
		return Socket{}, nil, syscall.EAGAIN
	}
	pt := s.queue[0]
	pt.queued, s.queue = false, slices.Delete(s.queue, 0, 1)
	conn, err := pt.nextArrival()
	pt.updateQueue()
	return conn, pt.listener, err
}

func (pt *port) nextArrival() (conn Socket, err error) {
	if pt.parked != nil {
		conn, pt.parked = *pt.parked, nil
		pt.acceptForPunches()
		return conn, nil
	}
	if len(pt.punches) > 0 {
		return conn, syscall.EAGAIN
	}
	if conn, err = pt.host.Accept(pt.FD); err == nil && pt.isLate(conn) {
		pt.host.Discard(conn)
		return conn, syscall.EAGAIN
	}
	return conn, err
}

func (pt *port) ready() {
	pt.acceptForPunches()
	pt.updateQueue()
}

// hasArrival reports whether the Listener has a connection waiting. While there
// are punches on the port, only what they have passed over counts.
func (pt *port) hasArrival() bool {
	return pt.listener != nil && (pt.parked != nil || len(pt.punches) == 0 && pt.host.Pending(pt.FD))
}

func (pt *port) updateQueue() {
	if waiting := pt.hasArrival(); waiting && !pt.queued {
		pt.queued, pt.queue = true, append(pt.queue, pt)
	} else if !waiting && pt.queued {
		pt.queued, pt.queue = false, without(pt.queue, pt)
	}
	pt.host.SetArrival(pt.HasArrival())
}
