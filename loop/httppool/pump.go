package httppool

import (
	"errors"
	"net"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/berth/berth/loop"
)

const (
	pumpBufferSize = 16 << 10
	// maxWrappers bounds the search for a descriptor, should NetConn lead in a circle.
	maxWrappers = 16
)

// A pump reads a connection on a goroutine, as net/http reads all of its own. It
// is for one that a dial function has made and that shows no descriptor, such as
// an SSH channel. That may not support deadlines, so there is no other way to see
// what has arrived without waiting.
type pump struct {
	net.Conn
	// filled carries the result of each read, and emptied asks for the next.
	filled  chan pumped
	emptied chan struct{}
	closed  chan struct{}
	closing atomic.Bool

	// The rest belongs to whoever calls Read.
	pumped
	started, impatient bool
}

type pumped struct {
	data []byte
	err  error
}

// pumpIfOpaque returns conn itself if the pool can find its descriptor.
func pumpIfOpaque(conn net.Conn) net.Conn {
	inner := conn
	for range maxWrappers {
		if wrapper, ok := inner.(interface{ NetConn() net.Conn }); ok && wrapper.NetConn() != nil {
			inner = wrapper.NetConn()
		}
	}
	if _, ok := inner.(syscall.Conn); ok {
		return conn
	}
	return &pump{Conn: conn, filled: make(chan pumped, 1), emptied: make(chan struct{}, 1), closed: make(chan struct{})}
}

func withoutPump(conn net.Conn) net.Conn {
	if p, ok := conn.(*pump); ok {
		return p.Conn
	}
	return conn
}

func (p *pump) run() {
	for buffer := make([]byte, pumpBufferSize); ; {
		n, err := p.Conn.Read(buffer)
		if p.filled <- (pumped{buffer[:n], err}); err != nil {
			return
		}
		select {
		case <-p.emptied:
		case <-p.closed:
			return
		}
	}
}

func (p *pump) Read(into []byte) (int, error) {
	if !p.started {
		p.started = true
		go p.run()
	}
	if len(p.data) == 0 {
		if p.err != nil {
			return 0, p.err
		}
		if p.impatient && len(p.filled) == 0 {
			return 0, os.ErrDeadlineExceeded
		}
		select {
		case p.pumped = <-p.filled:
		case <-p.closed:
			return 0, net.ErrClosed
		}
	}
	n := copy(into, p.data)
	if p.data = p.data[n:]; len(p.data) > 0 {
		return n, nil
	}
	offer(p.emptied, struct{}{})
	return n, p.err
}

// SetDeadline and SetReadDeadline do nothing. The pool sets them only to see what
// has arrived, which readArrived does better, and they would end the pump's read.
func (*pump) SetDeadline(time.Time) error     { return nil }
func (*pump) SetReadDeadline(time.Time) error { return nil }

func (p *pump) LocalAddr() net.Addr  { return addrIfAny(p.Conn.LocalAddr) }
func (p *pump) RemoteAddr() net.Addr { return addrIfAny(p.Conn.RemoteAddr) }

// addrIfAny is for a test's fake connection, which often embeds a nil net.Conn for
// the methods that net/http never calls.
func addrIfAny(get func() net.Addr) (addr net.Addr) {
	defer func() {
		if recover() != nil || addr == nil {
			addr = noAddr{}
		}
	}()
	return get()
}

type noAddr struct{}

func (noAddr) Network() string { return "unknown" }
func (noAddr) String() string  { return "unknown" }

func (p *pump) CloseWrite() error {
	if conn, ok := p.Conn.(interface{ CloseWrite() error }); ok {
		return conn.CloseWrite()
	}
	return errors.ErrUnsupported
}

func (p *pump) Close() error {
	if p.closing.Swap(true) {
		return nil
	}
	close(p.closed)
	return p.Conn.Close()
}

// readArrived reads from lease, an HTTP/1.1 one, and returns 0, nil where it would wait.
func (s *session) readArrived(lease *loop.Conn, into []byte) (int, error) {
	if p := s.pump; p != nil {
		p.impatient = true
		defer func() { p.impatient = false }()
	}
	return lease.ReadIdle(into, 0)
}
