package ports

import (
	"reflect"
	"syscall"

	"github.com/berth/berth/netpoll"
)

// System is the real [Kernel].
type System struct{}

func (System) Listen(local netpoll.Addr, share bool) (s Socket, err error) {
	s.FD, s.Local, err = netpoll.Listen(local, share)
	return s, err
}

func (System) Accept(listener int) (s Socket, err error) {
	s.FD, s.Local, s.Remote, err = netpoll.Accept(listener)
	return s, err
}

func (System) Pending(listener int) bool { return netpoll.Pending(listener) }

func (System) Queued(listener int) int { return netpoll.Queued(listener) }

func (System) Connected(s *Socket) (err error) {
	s.Local, s.Remote, err = netpoll.Connected(s.FD)
	return err
}

func (System) Peek(fd int) (int, error) { return netpoll.Peek(fd) }

func (System) SendEmpty(fd int) { _, _ = syscall.Write(fd, nil) } // any datagram may be lost

func (s System) SendEmptyNear(fd, ttl int) {
	usual, err := syscall.GetsockoptInt(fd, syscall.IPPROTO_IP, syscall.IP_TTL)
	if err == nil && syscall.SetsockoptInt(fd, syscall.IPPROTO_IP, syscall.IP_TTL, ttl) == nil {
		s.SendEmpty(fd)
		_ = syscall.SetsockoptInt(fd, syscall.IPPROTO_IP, syscall.IP_TTL, usual) // the same call has just worked
	}
}

// HeardFromPeer drops the datagrams of other peers, which the socket took between
// its bind and its connect.
func (System) HeardFromPeer(fd int) bool {
	// Only Linux lets a peek take the refusal of an earlier datagram. Left there, it
	// would fail the next send, or Connected.
	_, _ = syscall.GetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_ERROR)
	peer, err := syscall.Getpeername(fd)
	if err != nil {
		return false
	}
	first := make([]byte, 1)
	for refused := false; ; {
		switch _, from, err := syscall.Recvfrom(fd, first, syscall.MSG_PEEK); {
		case err == nil && reflect.DeepEqual(from, peer):
			return true
		case err == nil:
			_, _ = syscall.Read(fd, first)
		case err == syscall.EAGAIN || refused:
			return false
		default:
			// That was the refusal of an earlier datagram, and one may wait behind it.
			refused = true
		}
	}
}
