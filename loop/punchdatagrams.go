package loop

import (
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
	_, err := netpoll.Peek(b.fd)
	if err != nil && err != syscall.EAGAIN {
		// That was the refusal of an earlier datagram, and one may wait behind it.
		_, err = netpoll.Peek(b.fd)
	}
	if err != nil {
		return
	}
	if b.local, b.remote, err = netpoll.Connected(b.fd); err != nil {
		return
	}
	for range punchAnswers {
		sendEmpty(b.fd)
	}
	r.win(b)
}

// refreshMapping holds a punched datagram connection's NAT mapping open, and
// clears away the other end's attempts to do the same.
func (r *reactor) refreshMapping(c *connection) {
	c.socket.control(sendEmpty)
	if c.leases == 0 && !c.shared && !c.watched {
		r.hasData(c)
	}
}
