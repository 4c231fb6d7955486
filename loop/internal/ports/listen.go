package ports

import (
	"net"
	"runtime"
	"slices"
	"syscall"

	"github.com/berth/berth/loop/internal/address"
	"github.com/berth/berth/netpoll"
)

// A Set holds the listening sockets of one loop.
type Set struct {
	host  Host
	ports []*port
	// queue holds the ports whose Listener has a connection waiting, in turn.
	queue []*port
}

// New returns a Set with no ports.
func New(host Host) *Set { return &Set{host: host} }

// A port is a listening socket. A Listener and any number of punches share it.
type port struct {
	Socket
	*Set
	listener *Listener
	// arrivals is positive while it is in the queue.
	arrivals int
	sharing
}

// A Listener gets a port's connections that no punch expects.
type Listener struct {
	// Owner is the caller's.
	Owner any
	// Local is the address that it is bound to.
	Local netpoll.Addr
	// port is nil once it is closed.
	port *port
}

// Listen opens a port, or joins the punches that have opened it.
func (s *Set) Listen(local netpoll.Addr, owner any) (_ *Listener, err error) {
	var pt *port
	if i := slices.IndexFunc(s.ports, func(pt *port) bool { return pt.Local == local && pt.listener == nil }); i >= 0 {
		pt = s.ports[i]
	} else if pt, err = s.open(local, false); err != nil {
		return nil, err
	}
	pt.listener = &Listener{Owner: owner, Local: pt.Local, port: pt}
	return pt.listener, nil
}

// Close leaves the port open while punches use it. It may be called again.
func (ln *Listener) Close() {
	if pt := ln.port; pt != nil {
		ln.port, pt.listener = nil, nil
		pt.dropHeld()
		// From now on the port costs each punch a slot.
		for _, p := range slices.Clone(pt.punches) {
			if p.room() < 0 {
				p.port, pt.punches = nil, without(pt.punches, p)
			}
		}
		pt.tidy()
	}
}

// CloseListeners closes every Listener.
func (s *Set) CloseListeners() {
	for _, pt := range slices.Clone(s.ports) {
		if pt.listener != nil {
			pt.listener.Close()
		}
	}
}

func (s *Set) open(local netpoll.Addr, share bool) (_ *port, err error) {
	pt := &port{Set: s}
	if pt.Socket, err = s.host.Listen(local, share); err == nil {
		if err = s.host.Watch(&pt.Socket, netpoll.Readable, pt.ready); err != nil {
			pt.close()
		}
	}
	if err != nil {
		addr := address.NetAddr(local, false)
		return nil, &net.OpError{Op: "listen", Net: addr.Network(), Addr: addr, Err: err}
	}
	s.ports = append(s.ports, pt)
	return pt, nil
}

// tidy runs when one of the port's users has left.
func (pt *port) tidy() {
	if pt.listener == nil && len(pt.punches) == 0 {
		pt.close()
	}
	pt.updateQueue()
}

func (pt *port) close() {
	// Only on Linux is "@name" not a file.
	if path := pt.Local.Path; path != "" && (path[0] != '@' || runtime.GOOS != "linux") {
		_ = syscall.Unlink(path) // someone else may have removed it
	}
	pt.host.Discard(pt.Socket)
	pt.ports = without(pt.ports, pt)
}

func without[T comparable](all []T, one T) []T {
	return slices.DeleteFunc(all, func(other T) bool { return other == one })
}
