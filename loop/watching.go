package loop

import (
	"syscall"

	"github.com/berth/berth/netpoll"
	"github.com/berth/berth/pool"
)

// Incoming delivers a lease on each watched connection that has data to read
// while it is idle; see [Link.Watch]. Read it, then release it. While the channel
// is full such connections stay in the pool, and are neither leased nor evicted.
// The channel is never closed: select on [Loop.Done] as well.
func (l *Loop) Incoming() <-chan *Conn { return l.incoming }

func (c *connection) ready(r *reactor, e netpoll.Event) {
	switch {
	case !c.watched:
	case c.leases > 0:
		// This is the holder's own traffic, which need not wake the reactor again.
		r.arm(c, false)
	case r.hasData(c):
		r.pool.Readable(c.pooled)
	}
	if e.Hangup {
		r.pool.Spoil(c.pooled, pool.ReasonHungUp, nil)
	}
}

// watchAgain runs when the lease on a watched connection has been released.
func (r *reactor) watchAgain(c *connection) {
	r.arm(c, true)
	if r.hasData(c) {
		r.pool.Readable(c.pooled)
	}
}

// arm sets whether data is reported, besides hang-ups.
func (r *reactor) arm(c *connection, armed bool) {
	if c.armed == armed {
		return
	}
	c.armed = armed
	interest := netpoll.Hangup
	if armed {
		interest = netpoll.Readable
	}
	var err error
	if c.socket.control(func(fd int) { err = r.poller.Modify(fd, c.token, interest) }); err != nil {
		r.pool.Spoil(c.pooled, pool.ReasonIOError, err)
	}
}

// maxEmptyDatagrams bounds the work that a peer can cause with one event.
const maxEmptyDatagrams = 64

// hasData looks at a connection that has no lease, and drops empty datagrams.
func (r *reactor) hasData(c *connection) bool {
	if c.hasPeeked {
		return true
	}
	var n int
	var err error
	c.socket.control(func(fd int) {
		for range maxEmptyDatagrams {
			if n, err = netpoll.Peek(fd); n > 0 || err != nil || !c.socket.datagram {
				return
			}
			_, _ = syscall.Read(fd, make([]byte, 1))
		}
		n = 1 // let a reader deal with the rest
	})
	if err != nil && err != syscall.EAGAIN {
		// Looking has consumed the error.
		r.pool.Spoil(c.pooled, pool.ReasonHungUp, err)
	}
	return n > 0
}
