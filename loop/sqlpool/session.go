package sqlpool

import (
	"context"
	"database/sql/driver"
	"errors"
	"sync/atomic"
	"time"

	"github.com/berth/berth/loop"
)

// staleAfter is how many of a tenant's connections may turn out bad before those
// that were idle meanwhile are dropped untried. database/sql gives a call three
// tries and counts on the last having a new connection.
const staleAfter = 2

// When a driver hangs up in the middle of a call, the server probably works on,
// and would collect sessions as fast as callers time out. So the slot stays taken
// for runOnFactor times as long as the call ran: next to nothing for a quick query
// that was unlucky, and for a slow one up to maxRunOn, which is how often MariaDB
// looks for the client of a sleeping query.
const (
	runOnFactor = 50
	maxRunOn    = 5 * time.Second
)

// origin spares each call a reading of the wall clock.
var origin = time.Now()

// A session is one of the driver's connections, and its [loop.Link.Session].
type session struct {
	tenant *tenant
	// closing says that the loop has called Close.
	closing atomic.Bool
	// free holds a token while nobody uses the fields below. A driver's
	// connection is for one goroutine at a time, even to close it.
	free chan struct{}

	conn  driver.Conn
	lease *loop.Conn
	used  bool
	// era is the tenant's, as of the last time that the connection was known to work.
	era uint32
	// called is when the present call began, if it can be cancelled. interruptedAfter
	// is how long a call of this lease ran before it returned its context's error.
	called, interruptedAfter time.Duration
	// spoilt says that the connection must not have another lease.
	spoilt     bool
	statements statementShelf
}

func newSession(t *tenant, conn driver.Conn) *session {
	s := &session{tenant: t, conn: conn, free: make(chan struct{}, 1), era: t.era.Load(), statements: statementShelf{}}
	s.free <- struct{}{}
	return s
}

// begin readies the session for lease. If it cannot, it ends the lease.
func (s *session) begin(ctx context.Context, lease *loop.Conn) bool {
	select {
	case <-s.free:
	default:
		lease.Close() // the loop has interrupted it already
		return false
	}
	s.lease = lease
	if s.tenant.era.Load()-s.era >= staleAfter || s.used && !s.reset(ctx) {
		s.discard()
		return false
	}
	s.used = true
	s.statements.sweep()
	return true
}

// reset ignores any error but ErrBadConn, as database/sql does.
func (s *session) reset(ctx context.Context) bool {
	resetter, ok := s.conn.(driver.SessionResetter)
	return !ok || !errors.Is(resetter.ResetSession(ctx), driver.ErrBadConn)
}

// note takes the result of a call to the driver, and returns it.
func (s *session) note(ctx context.Context, err error) error {
	if err != nil && ctx.Err() != nil && errors.Is(err, ctx.Err()) {
		s.interruptedAfter = time.Since(origin) - s.called
	}
	return err
}

// release gives the connection back, unless it is no longer fit for use.
func (s *session) release() {
	validator, ok := s.conn.(driver.Validator)
	if ok && !validator.IsValid() || s.spoilt || s.tenant.closed() {
		s.discard()
		return
	}
	s.era, s.interruptedAfter = s.tenant.era.Load(), 0
	s.handBack().Release()
}

func (s *session) discard() { s.handBack().Close() }

func (s *session) handBack() *loop.Conn {
	lease := s.lease
	s.lease = nil
	s.free <- struct{}{}
	return lease
}

// Close waits for the holder, if there is one, whose further calls fail. It
// returns, and so frees the slot, when the connection is gone as far as can be told.
func (s *session) Close(ctx context.Context) error {
	s.closing.Store(true)
	<-s.free
	s.statements.closeAll()
	cleanup := cleanupOf(s.conn)
	err := s.conn.Close()
	if cleanup != nil {
		select {
		case <-cleanup:
		case <-ctx.Done():
		}
	} else if s.interruptedAfter > 0 {
		sleep(ctx, min(runOnFactor*s.interruptedAfter, maxRunOn))
	}
	return err
}
