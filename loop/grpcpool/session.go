package grpcpool

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/berth/berth/loop"
	"google.golang.org/grpc"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
)

// maxCalls is no real limit. As in grpc-go, calls beyond what the server allows
// at once queue on the one connection.
const maxCalls = 1 << 20

// redialWait bounds a redial. The calls that wait for it hold a slot, so in a
// full pool they could otherwise wait for each other.
const redialWait = time.Second

// A session is a client of grpc-go's that was started on one of the loop's
// connections. It is that connection's [loop.Link.Session].
type session struct {
	backend *backend
	client  *grpc.ClientConn
	// socket holds the loop's connection until the client takes it.
	socket chan net.Conn
	// remote is where it leads, which settings or a look-up may have chosen.
	remote net.Addr
	// redialled says that the client has given up that connection.
	redialled atomic.Bool
}

// handshake has grpc-go do TLS and start HTTP/2 on the link.
func (b *backend) handshake(ctx context.Context, link loop.Link) (_ loop.Link, err error) {
	s := &session{backend: b, socket: make(chan net.Conn, 1), remote: link.Conn.RemoteAddr()}
	s.socket <- link.Conn
	s.client, err = b.pool.newClient("passthrough:///"+url.PathEscape(b.authority),
		grpc.WithContextDialer(s.dial), grpc.WithIdleTimeout(0))
	if err != nil {
		return link, loop.Permanent(err)
	}
	if err := s.awaitReady(ctx); err != nil {
		_ = s.client.Close()
		return link, err
	}
	link.Session, link.Value, link.MaxLeases = s, s, maxCalls
	return link, nil
}

func (s *session) awaitReady(ctx context.Context) error {
	s.client.Connect()
	for {
		state := s.client.GetState()
		switch {
		case state == connectivity.Ready:
			return nil
		case state == connectivity.TransientFailure:
			// grpc-go too fails the waiting calls after one bad handshake.
			return loop.Permanent(failureOf(ctx, s.client))
		case state == connectivity.Idle && len(s.socket) == 0:
			// The server may have got as far as Ready unseen.
			return errors.New("the server ended the connection as soon as it was made")
		case !s.client.WaitForStateChange(ctx, state):
			return ctx.Err()
		}
	}
}

// failureOf returns why a client could not connect. grpc-go tells that only to a
// call, so one is made, past the client's interceptors. It has nowhere to go.
func failureOf(ctx context.Context, failed *grpc.ClientConn) error {
	bare, err := grpc.NewClient("passthrough:///", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithUnaryInterceptor(func(ctx context.Context, method string, _, _ any, _ *grpc.ClientConn, invoke grpc.UnaryInvoker, _ ...grpc.CallOption) error {
			return invoke(ctx, method, nil, nil, failed, grpc.WaitForReady(false))
		}))
	if err != nil {
		return err
	}
	_ = bare.Close()
	return errors.New(status.Convert(bare.Invoke(ctx, "/grpcpool/Connect", nil, nil)).Message())
}

// dial gives the client the loop's connection. It asks for another when a server
// that is going away has turned down calls, which it then repeats: only grpc-go
// holds their messages. That socket gets a slot of its own, until the calls end.
func (s *session) dial(ctx context.Context, _ string) (net.Conn, error) {
	select {
	case conn := <-s.socket:
		return conn, nil
	default:
	}
	s.redialled.Store(true)
	ctx, cancel := context.WithTimeout(ctx, redialWait)
	defer cancel()
	conn, err := s.backend.pool.loop.DialContext(ctx, s.remote.Network(), s.remote.String())
	if err != nil {
		return nil, fmt.Errorf("%s: %w", s.redialFailure(), err)
	}
	return conn, nil
}

// takesCalls is false once the server has said GOAWAY or the connection has broken.
func (s *session) takesCalls() bool {
	return s.client.GetState() == connectivity.Ready && !s.redialled.Load()
}

func (s *session) Close(context.Context) error { return s.client.Close() }
