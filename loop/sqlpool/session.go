package sqlpool

import (
	"context"
	"database/sql/driver"
	"errors"
	"sync/atomic"
	"time"

	"github.com/berth/berth/loop"
)

// staleAfter is how many of a database's sessions may turn out bad before all that are
// older than those failures are replaced. database/sql gives a call three tries, and
// drivers count on the third having a new connection: after a failover, an old one may
// still answer reads. Connect is not told which try it serves, so this holds for all.
const staleAfter = 2

// When a driver hangs up in the middle of a call, the server probably works on,
// and would collect sessions as fast as callers time out. So the loop counts it
// for runOnFactor times as long as the call ran: next to nothing for a quick query
// that was unlucky, and for a slow one up to maxRunOn, which is how often MariaDB
// looks for the client of a sleeping query.
const (
	runOnFactor = 50
	maxRunOn    = 5 * time.Second
)

// A session is one of the driver's connections, and its [loop.Link.Session].
type session struct {
	connector *Connector
	born      time.Duration
	// badConns is the connector's count from before the login.
	badConns int64
	// idleSince is 0 during a lease.
	idleSince atomic.Int64
	// closing says that the session is no longer counted as open, and gone that its Close is over.
	closing atomic.Bool
	gone    chan struct{}

	// free holds a token while nobody uses the fields below. A driver's
	// connection is for one goroutine at a time, even to close it.
	free       chan struct{}
	conn       driver.Conn
	lease      *loop.Conn
	statements statementCache
	// idleTimeout is the one that the loop was last told.
	idleTimeout time.Duration
	// abandonedAfter is how long a call of this lease ran before it returned its context's error.
	abandonedAfter time.Duration
}

func newSession(c *Connector, conn driver.Conn, badConns int64) *session {
	s := &session{
		connector: c, conn: conn, born: now(), badConns: badConns,
		gone: make(chan struct{}), free: make(chan struct{}, 1),
		statements:  statementCache{connector: c, conn: conn},
		idleTimeout: c.db.limits().idleTimeout(0),
	}
	s.idleSince.Store(int64(s.born))
	s.free <- struct{}{}
	c.spare.Add(1)
	openSessions.add(s)
	return s
}

// begin readies the session for lease. If it cannot, it ends the lease.
func (s *session) begin(ctx context.Context, lease *loop.Conn, ck checkout) bool {
	select {
	case <-s.free:
	default:
		lease.Close() // the loop has interrupted it already
		return false
	}
	s.lease = lease
	idleSince := time.Duration(s.idleSince.Swap(0))
	madeForThisCall := idleSince == s.born && s.born >= ck.began
	if ck.badConns-s.badConns >= staleAfter ||
		idleSince < ck.began && s.overLimits(ck, idleSince) ||
		!madeForThisCall && !s.reset(ctx) {
		s.discard()
		return false
	}
	return true
}

// overLimits judges a session that was idle when ck began. The limits may be newer than its last lease.
func (s *session) overLimits(ck checkout, idleSince time.Duration) bool {
	_, keep := ck.keep(ck.began-s.born, s.connector.spare.Load()+1)
	return !keep || ck.idleTooLong(ck.began-idleSince)
}

// reset ignores any error but ErrBadConn, as database/sql does.
func (s *session) reset(ctx context.Context) bool {
	resetter, ok := s.conn.(driver.SessionResetter)
	return !ok || !errors.Is(resetter.ResetSession(ctx), driver.ErrBadConn)
}

func (s *session) isValid() bool {
	validator, ok := s.conn.(driver.Validator)
	return !ok || validator.IsValid()
}

// end ends a caller's lease. The session stays open if it is reusable and lim allows.
func (s *session) end(reusable bool, lim limits) {
	ended := max(now(), s.born+1)
	timeout, keep := lim.keep(ended-s.born, s.connector.spare.Add(1))
	if !reusable || !keep || s.connector.closed() {
		s.discard()
		return
	}
	if timeout != s.idleTimeout {
		s.idleTimeout = timeout
		s.lease.SetIdleTimeout(timeout)
	}
	s.abandonedAfter = 0
	s.idleSince.Store(int64(ended))
	s.handBack().Release()
}

func (s *session) discard() {
	s.markClosing()
	if s.abandonedAfter > 0 && cleanupOf(s.conn) == nil {
		s.lease.RunsOn(min(runOnFactor*s.abandonedAfter, maxRunOn))
	}
	s.handBack().Close()
}

func (s *session) handBack() *loop.Conn {
	lease := s.lease
	s.lease = nil
	s.free <- struct{}{}
	return lease
}

func (s *session) markClosing() {
	if !s.closing.Swap(true) {
		s.connector.spare.Add(-1)
	}
}

// Close waits for the holder, if there is one, whose further calls fail. It
// returns, and so frees the slot, when the connection is gone as far as can be told.
func (s *session) Close(ctx context.Context) error {
	defer close(s.gone)
	defer openSessions.remove(s)
	s.markClosing()
	<-s.free
	s.statements.closeAll()
	cleanup := cleanupOf(s.conn)
	err := s.conn.Close()
	if cleanup != nil {
		select {
		case <-cleanup:
		case <-ctx.Done():
		}
	}
	return err
}
