package sock

import (
	"context"
	"net"
	"time"
)

const (
	// sessionGrace is how long a session's Close gets before the socket is closed under
	// it. That covers a goodbye to a distant peer, and a lost packet or two.
	sessionGrace = 5 * time.Second
	// WrapperGrace is the same for a wrapper's Close.
	WrapperGrace = 250 * time.Millisecond
)

// A Teardown closes a connection's layers from the top: session, wrapper, socket.
// Each Close may be the user's code, which can block, panic or end its goroutine.
type Teardown struct {
	// Session and Wrapper may be nil.
	Session interface{ Close(context.Context) error }
	Wrapper net.Conn
	Socket  *Socket
	// InUse says that a Read or Write may be running.
	InUse bool
}

// TeardownOf returns the Teardown of a conn that never joined the pool. It runs the user's code.
func TeardownOf(conn net.Conn, session interface{ Close(context.Context) error }) Teardown {
	t := Teardown{Session: session, Socket: &Socket{adopted: true, stream: conn, owner: nobody{}}}
	<-guarded(func() error {
		s, err := Adopt(conn)
		if err == nil {
			t.Socket = s
		}
		return err
	})
	if t.Socket.WrappedBy(conn) {
		t.Wrapper = conn
	}
	return t
}

// Run returns once the session's Close has returned and the socket's has been called.
// The end of ctx cuts the session's time short.
func (t Teardown) Run(ctx context.Context) {
	if t.Session != nil {
		t.closeSession(ctx)
	}
	s := t.Socket
	if t.InUse || t.Wrapper == nil {
		// The socket goes first. After a wrapper's orderly goodbye, such as TLS's, a
		// message that was cut short could pass for a whole one.
		t.closeSocket()
	} else if s.adopted {
		s.prepareClose()
	}
	if t.Wrapper == nil {
		return
	}
	returned := guarded(t.Wrapper.Close)
	select {
	case <-returned:
	case <-time.After(WrapperGrace):
	}
	t.closeSocket()
	// The wrapper may be inside an adopted socket's Close, for which our second call
	// need not have waited. Only a closed descriptor shows that the slot is free.
	if s.adopted && (!s.HasDescriptor() || s.Control(func(int) {})) {
		<-returned
	}
}

func (t Teardown) closeSession(ctx context.Context) {
	limit := sessionGrace
	if t.InUse {
		limit = WrapperGrace // the session may wait for a read that only closing the socket ends
	}
	t.Socket.protectUnsent()
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	returned := guarded(func() error { return t.Session.Close(ctx) })
	select {
	case <-returned:
	case <-ctx.Done():
		t.closeSocket()
		<-returned
	}
}

func (t Teardown) closeSocket() {
	if !t.Socket.Closed() {
		<-guarded(t.Socket.Close)
	}
}

// guarded calls f on a new goroutine, and closes the channel however that ends. A
// connection that is closing has nobody to report an error or a panic to.
func guarded(f func() error) <-chan struct{} {
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		defer func() { _ = recover() }()
		_ = f()
	}()
	return ended
}
