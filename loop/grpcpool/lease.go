package grpcpool

import (
	"context"

	"github.com/berth/berth/loop"
	"google.golang.org/grpc/balancer"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// A lease is the right to one stream of a session.
type lease struct {
	conn    *loop.Conn
	session *session
}

// admit makes a lease of conn, or ends conn if its session cannot take another call.
func admit(conn *loop.Conn) (lease, error) {
	s, ok := conn.Value().(*session)
	if !ok || !s.takesCalls.Load() || s.backend.dropped.Load() {
		conn.Close()
		return lease{}, errTakesNoCalls
	}
	limit := s.streamLimit.Load()
	over := s.calls.Add(1) > limit
	if over || s.maxLeases.Load() != limit {
		s.maxLeases.Store(limit)
		_ = conn.SetMaxLeases(int(limit)) // the connection is shared, and limit is at least 1
	}
	l := lease{conn, s}
	if over {
		l.end()
		return lease{}, errAtStreamLimit
	}
	return l, nil
}

// carry gives l to one attempt of a call, which ends it.
func (l lease) carry(ctx context.Context, stream bool) balancer.PickResult {
	stop := func() bool { return true }
	if stream {
		// grpc-go ends a stream only when it is read or cancelled, which a dropped one never is.
		stop = context.AfterFunc(l.session.closed, l.end)
	}
	return balancer.PickResult{SubConn: l.session.subConn, Done: func(done balancer.DoneInfo) {
		if stop() {
			// To cancel is the usual way to end a stream that has served its purpose.
			if status.Code(done.Err) == codes.Canceled && !(stream && done.BytesReceived) {
				l.conn.Cut()
			}
			l.end()
		}
	}}
}

// end keeps a connection that takes no more calls from holding its slot.
func (l lease) end() {
	if l.session.calls.Add(-1); l.session.takesCalls.Load() && l.session.closed.Err() == nil {
		l.conn.Release()
	} else {
		l.conn.Close()
	}
}
