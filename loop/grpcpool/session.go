package grpcpool

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"time"

	"github.com/berth/berth/loop"
	"google.golang.org/grpc/balancer"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/resolver"
)

// maxCalls is the stream limit of a server that announces none.
const maxCalls = 1 << 20

var errEndedAtOnce = errors.New("the server ended the connection as soon as it was made")

// A session is a subchannel of grpc-go's that runs on one of the loop's connections,
// and never on another. It is that connection's [loop.Link.Session].
type session struct {
	backend *backend
	subConn balancer.SubConn
	// socket holds the loop's connection until grpc-go takes it.
	socket chan net.Conn
	// outcome gets the result of grpc-go's handshake.
	outcome chan error
	// takesCalls is set from then until a GOAWAY or a failure.
	takesCalls atomic.Bool
	// closed ends when grpc-go has closed the connection.
	closed     context.Context
	markClosed context.CancelFunc

	// streamLimit is the server's. maxLeases is what the loop has been told of it.
	streamLimit, maxLeases atomic.Int64
	calls                  atomic.Int64
	// pingInterval is what the connection was made with. 0 means no pings.
	pingInterval time.Duration
}

// handshakeFor returns a handshake in which grpc-go does TLS and starts HTTP/2. The
// session holds its channel from then on.
func handshakeFor(c conn, peer string) loop.Handshake {
	return func(ctx context.Context, link loop.Link) (loop.Link, error) {
		ch, err := c.pool.hold(c.target)
		if err != nil {
			return link, loop.Permanent(err)
		}
		s, err := ch.startSession(ctx, peer, link.Conn)
		if err != nil {
			ch.release()
			return link, err
		}
		if below := link.Session; below != nil {
			link.Session = stackedSessions{s, below}
		} else {
			link.Session = s
		}
		link.Value, link.IdleTimeout = s, ch.settings.idleTimeout
		// The loop shares a connection, and can change its limit, only if that starts above 1.
		link.MaxLeases = int(max(2, s.streamLimit.Load()))
		s.maxLeases.Store(int64(link.MaxLeases))
		return link, nil
	}
}

func (ch *channel) startSession(ctx context.Context, peer string, socket net.Conn) (*session, error) {
	b, err := ch.backend(ctx, peer)
	if err != nil {
		return nil, err
	}
	s := &session{backend: b, socket: make(chan net.Conn, 1), outcome: make(chan error, 1), pingInterval: ch.pingInterval()}
	s.socket <- socket
	s.closed, s.markClosed = context.WithCancel(context.Background())
	s.streamLimit.Store(maxCalls)
	addr := b.addr
	addr.Attributes = addr.Attributes.WithValue(sessionKey{}, s)
	//lint:ignore SA1019 only giving it several addresses is deprecated
	s.subConn, err = b.balancer.client.NewSubConn([]resolver.Address{addr}, balancer.NewSubConnOptions{StateListener: s.stateChanged})
	if err != nil {
		return nil, err
	}
	s.subConn.Connect()
	select {
	case err = <-s.outcome:
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err == nil {
		b.endBackoff()
		return s, nil
	}
	s.subConn.Shutdown()
	if ctx.Err() != nil || err == errEndedAtOnce {
		return nil, err
	}
	// grpc-go too fails the waiting calls, and backs off, after one bad handshake.
	b.backOff(err)
	return nil, loop.Permanent(err)
}

// sessionKey is the attribute by which grpc-go's dialer and credentials find a session.
type sessionKey struct{}

func sessionOf(ctx context.Context) *session {
	s, _ := credentials.ClientHandshakeInfoFromContext(ctx).Attributes.Value(sessionKey{}).(*session)
	return s
}

// takeSocket is grpc-go's dialer.
func takeSocket(ctx context.Context, _ string) (net.Conn, error) {
	if s := sessionOf(ctx); s != nil {
		select {
		case socket := <-s.socket:
			return socket, nil
		default:
		}
	}
	return nil, errors.New("grpcpool: the resolver's service config must come from its own ClientConn's ParseServiceConfig")
}

// stateChanged is called by grpc-go, for one state at a time.
func (s *session) stateChanged(state balancer.SubConnState) {
	outcome := errEndedAtOnce
	switch state.ConnectivityState {
	case connectivity.Connecting:
		return
	case connectivity.Ready:
		s.backend.sessions.Add(1)
		s.takesCalls.Store(true)
		outcome = nil
	case connectivity.TransientFailure:
		outcome = state.ConnectionError
	default:
		if s.takesCalls.Swap(false) {
			s.backend.sessions.Add(-1)
			// A call that has just picked this connection waits to be told to pick again.
			s.backend.balancer.wake()
		}
	}
	select {
	case s.outcome <- outcome:
	default:
	}
}

func (s *session) Close(context.Context) error {
	s.subConn.Shutdown()
	s.backend.channel.release()
	return nil
}

// stackedSessions is a session on a link that came with one, such as a tunnel's.
type stackedSessions struct{ above, below loop.Session }

func (s stackedSessions) Close(ctx context.Context) error {
	return errors.Join(s.above.Close(ctx), s.below.Close(ctx))
}

// slowerPings is remembered for a target whose server has said too_many_pings.
type slowerPings struct{ interval time.Duration }

func (ch *channel) pingInterval() time.Duration {
	if slower := ch.pool.pings.get(ch.target); slower != nil {
		return slower.interval
	}
	return ch.settings.keepalive.Time
}

// slowPings doubles the interval for the target's later channels, as grpc-go does for this one.
func (s *session) slowPings() {
	if ch := s.backend.channel; 2*s.pingInterval > ch.pingInterval() {
		ch.pool.pings.remember(ch.target, &slowerPings{2 * s.pingInterval})
	}
}
