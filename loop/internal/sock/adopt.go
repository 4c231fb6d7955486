package sock

import (
	"io"
	"net"
	"reflect"
	"syscall"
)

// maxLayers bounds the unwrapping of a connection whose NetConn leads in a circle.
const maxLayers = 16

// Adopt returns the socket under conn, which was made elsewhere. It follows NetConn methods to
// the layer that holds the descriptor, so it runs the user's code.
func Adopt(conn net.Conn) (*Socket, error) {
	s := &Socket{adopted: true, owner: nobody{}}
	for range maxLayers {
		wrapper, ok := conn.(interface{ NetConn() net.Conn })
		if !ok || wrapper.NetConn() == nil {
			break
		}
		conn, s.layered = wrapper.NetConn(), true
	}
	s.stream = conn
	switch addr := conn.LocalAddr().(type) {
	case *net.TCPAddr:
		s.tcp = true
	case *net.UDPAddr:
		s.datagram = true
	case *net.UnixAddr:
		s.datagram = addr != nil && addr.Net == "unixgram"
	}
	if withDescriptor, ok := conn.(syscall.Conn); ok {
		var err error
		if s.raw, err = withDescriptor.SyscallConn(); err != nil {
			return nil, err
		}
	}
	return s, nil
}

// nobody is the Owner of an adopted socket until it joins the pool.
type nobody struct{}

func (nobody) Spoiled(error)             {}
func (nobody) Flushing()                 {}
func (nobody) FlushPaused(bool)          {}
func (nobody) Stopping() <-chan struct{} { return nil }
func (nobody) Traffic()                  {}
func (nobody) Closed()                   {}

// SetOwner gives an adopted socket its Owner, before its first use.
func (s *Socket) SetOwner(owner Owner) { s.owner = owner }

// RestOn says that s, which shows no descriptor, is a layer above one of the pool's own
// sockets. Flushes and checks for stray input then look at that one.
func (s *Socket) RestOn(beneath *Socket) { s.beneath = beneath }

// SeesKernel reports whether the kernel can be asked about s, or about a socket beneath it.
func (s *Socket) SeesKernel() bool { return s.HasDescriptor() || s.beneath != nil }

// Adopted reports whether s came from Adopt.
func (s *Socket) Adopted() bool { return s.adopted }

// WrappedBy reports whether conn is a layer above s, with a Close of its own.
func (s *Socket) WrappedBy(conn net.Conn) bool {
	if conn == nil || conn == net.Conn(s) {
		return false
	}
	if !reflect.ValueOf(conn).Comparable() {
		return s.layered || reflect.TypeOf(conn) != reflect.TypeOf(s.stream)
	}
	return stream(conn) != s.stream
}

// Inner returns the innermost layer that Adopt found.
func (s *Socket) Inner() io.Closer { return s.stream }

// HasDescriptor reports false for an adopted connection that does not show one.
func (s *Socket) HasDescriptor() bool { return s.raw != nil }

// ClosedUnseen reports whether other code has closed an adopted socket, which takes
// it out of the poller without an event. It makes no system call.
func (s *Socket) ClosedUnseen() bool {
	return s.adopted && s.raw != nil && s.raw.Control(func(uintptr) {}) != nil && !s.Closed()
}
