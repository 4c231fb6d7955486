package loop

import (
	"reflect"
	"syscall"

	"github.com/berth/berth/netpoll"
)

// punchAnswers is how many datagrams tell the other end that it got through.
const punchAnswers = 3

// sendEmpty sends a datagram that opens a NAT mapping and that no Read returns.
// Like any other, it may be lost.
func sendEmpty(fd int) { _, _ = syscall.Write(fd, nil) }

func (r *reactor) pulseDatagrams(p *punch) {
	if p.probes[0] == nil {
		r.launch(p, 0, netpoll.Readable)
	}
	if b := p.probes[0]; b != nil {
		sendEmpty(b.fd)
	}
}

// hearDatagram ends a punch as soon as anything arrives from the other end.
func (r *reactor) hearDatagram(b *probe) {
	if !heardFromPeer(b.fd) {
		return
	}
	var err error
	if b.local, b.remote, err = netpoll.Connected(b.fd); err != nil {
		return
	}
	for range punchAnswers {
		sendEmpty(b.fd)
	}
	r.win(b)
}

// heardFromPeer reports whether a datagram of the other end's waits. It drops those
// of other peers, which the socket took between its bind and its connect.
func heardFromPeer(fd int) bool {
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

// refreshMapping holds a punched datagram connection's NAT mapping open, and
// clears away the other end's attempts to do the same.
func (r *reactor) refreshMapping(c *connection) {
	c.socket.control(sendEmpty)
	if c.leases == 0 && !c.shared && !c.watched {
		r.hasData(c)
	}
}
