package ports

import (
	"slices"
	"syscall"
)

// Arrivals returns how many connections wait for the Listeners, as far as is known.
func (s *Set) Arrivals() (n int) {
	for _, pt := range s.queue {
		n += pt.arrivals
	}
	return n
}

// Accept returns the next connection of the Listener whose turn it is, or a bare
// EAGAIN. The caller must have a slot for it.
func (s *Set) Accept() (Socket, *Listener, error) {
	if len(s.queue) == 0 {
		return Socket{}, nil, syscall.EAGAIN
	}
	pt := s.queue[0]
	pt.arrivals, s.queue = 0, slices.Delete(s.queue, 0, 1)
	conn, err := pt.nextArrival()
	pt.updateQueue()
	return conn, pt.listener, err
}

func (pt *port) nextArrival() (conn Socket, err error) {
	if pt.held != nil {
		conn, pt.held = pt.held.Socket, nil
		pt.acceptForPunches()
		return conn, nil
	}
	if pt.leftToPunches() {
		return conn, syscall.EAGAIN
	}
	if conn, err = pt.host.Accept(pt.FD); err == nil && pt.route(conn) {
		return conn, syscall.EAGAIN
	}
	return conn, err
}

func (pt *port) ready() {
	pt.acceptForPunches()
	pt.updateQueue()
}

// countArrivals counts the Listener's connections. While punches accept for it,
// only the one that they have passed over is known to be its.
func (pt *port) countArrivals() int {
	switch {
	case pt.held != nil:
		return 1
	case pt.listener == nil || pt.leftToPunches():
		return 0
	}
	return pt.host.Queued(pt.FD)
}

func (pt *port) updateQueue() {
	queued := pt.arrivals > 0
	if pt.arrivals = pt.countArrivals(); pt.arrivals > 0 && !queued {
		pt.queue = append(pt.queue, pt)
	} else if pt.arrivals == 0 && queued {
		pt.queue = without(pt.queue, pt)
	}
	pt.host.SetArrivals(pt.Arrivals())
}
