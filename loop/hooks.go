package loop

import (
	"errors"
	"fmt"
	"reflect"
	"runtime/debug"
	"time"

	"github.com/berth/berth/loop/internal/lookup"
	"github.com/berth/berth/loop/internal/sock"
	"github.com/berth/berth/pool"
)

// runHook calls user code, and then finish with its error however it ends: by
// returning, by a panic or by runtime.Goexit.
func runHook(name string, hook func() error, finish func(error)) {
	var err error
	returned := false
	defer func() {
		if v := recover(); v != nil {
			err = fmt.Errorf("panic in %s: %v\n%s", name, v, debug.Stack())
		} else if !returned {
			err = fmt.Errorf("%s ended its goroutine", name)
		}
		finish(err)
	}()
	err = hook()
	returned = true
}

// A failure is an error sorted by whose fault it is. Sorting calls the error's
// methods, so for a hook's error it is done on the hook's goroutine.
type failure struct {
	err   error
	fault pool.Fault
}

func hookFailure(name string, err error) (f failure) {
	defer func() {
		if v := recover(); v != nil {
			f = failure{fmt.Errorf("%s returned a %T whose methods panic: %v", name, err, v), pool.FaultPeer}
		}
	}()
	// A nil pointer in an error must panic here, not where it is reported.
	_ = err.Error()
	if permanent, ok := errors.AsType[*permanentError](err); ok {
		if err == error(permanent) {
			// The mark is for this peer, not for one whose Resolver waits for it.
			err = permanent.error
		}
		return failure{err, pool.FaultPermanent}
	}
	if lookup.OutOfDescriptors(err) {
		return failure{err, pool.FaultDescriptors}
	}
	return failure{err, pool.FaultPeer}
}

// resolving is the context key that marks a call of this loop's Resolver.
type resolving struct{ *Loop }

// A readyLink is a Link that has been checked, and looked at as far as that
// means running the user's code.
type readyLink struct {
	Link
	route *pool.Contact
	// buffered says that data may be waiting above the socket.
	buffered bool
	peeked   []byte
}

// check validates a link from the user, and parses its contact.
func (link *readyLink) check() (err error) {
	if conn := reflect.ValueOf(link.Conn); conn.Kind() == reflect.Pointer && conn.IsNil() {
		link.Conn = nil
	}
	switch {
	case link.Conn == nil:
		return errors.New("its Conn is nil")
	case link.Kind != Direct && link.Kind != HolePunched:
		return fmt.Errorf("its Kind is %d; use Direct or HolePunched", link.Kind)
	case link.MaxLeases < 0:
		return fmt.Errorf("its MaxLeases is %d; use 0 or more", link.MaxLeases)
	}
	if err = checkPeerName(link.Peer); err == nil && link.Contact != nil {
		link.route, err = newRoute(*link.Contact, routeSupplied)
	}
	return err
}

func (link *readyLink) finishHandshake(s *sock.Socket) error {
	if s.TakeDeadline() {
		if err := link.Conn.SetDeadline(time.Time{}); err != nil {
			return err
		}
	}
	_, bare := link.Conn.(*sock.Socket)
	link.checkBuffered(s, !bare)
	return nil
}

// checkBuffered finds data that came in with the last of a handshake. It sits in a
// wrapper or a session, where the poller would never see it.
func (link *readyLink) checkBuffered(s *sock.Socket, wrapped bool) {
	wrapped = wrapped && !s.Datagram()
	// A session may read the wrapper by itself, so no byte can be taken from that.
	if !wrapped || link.Value != nil || !link.Watch || link.MaxLeases > 1 {
		link.assumeBuffered(wrapped)
		return
	}
	first := make([]byte, 1)
	// An error here has been noted by the socket, or will come again.
	n, _ := s.TryRead(link.Conn, first, 0)
	link.peeked = first[:n]
}

// assumeBuffered has a watched link delivered once if it may hold data.
func (link *readyLink) assumeBuffered(wrapped bool) {
	session, counts := link.Value.(interface{ Buffered() int })
	link.buffered = link.Watch && (wrapped || counts && session.Buffered() > 0)
}
