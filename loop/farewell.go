package loop

import (
	"context"
	"sync/atomic"

	"github.com/berth/berth/loop/internal/sock"
)

// A farewell is what a server writes to a client that is being evicted. The pool runs it as the
// connection's Session. The server's own Read runs it too, since the server closes when that fails.
type farewell struct {
	write  func()
	socket *sock.Socket
	begun  atomic.Bool
	ended  chan struct{}
}

// OnEviction has write called if the connection is evicted, once reads have ended and before
// it closes. It gets 250 ms to tell the client so. Only the first call of OnEviction counts.
func (c *servedConn) OnEviction(write func()) {
	v := c.lease.conn
	f := &farewell{write: write, socket: v.socket, ended: make(chan struct{})}
	if c.farewell.CompareAndSwap(nil, f) {
		v.loop.tell(func(r *reactor) { r.connectionOf(v.pooled).farewell = f })
	}
}

// say returns when the farewell has been written, by this call or another.
func (f *farewell) say() {
	if f.begun.Swap(true) {
		<-f.ended
		return
	}
	defer close(f.ended)
	if f.socket.Sound() { // or else it could land in the middle of a message
		f.write()
	}
}

func (f *farewell) Close(context.Context) error {
	f.say()
	return nil
}
