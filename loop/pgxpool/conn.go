package pgxpool

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	jackc "github.com/jackc/pgx/v5/pgxpool"

	"github.com/berth/berth/loop"
)

// pingAfter is how long a connection may idle before it is pinged, as in jackc's pool.
const pingAfter = time.Second

// Conn is a leased connection. It is for one goroutine at a time, and must not be
// used after Release.
type Conn struct {
	pool *Pool
	// session is nil once the lease has ended.
	session *session
	lease   *loop.Conn
	// listens says that the session has run LISTEN, and would collect notifications for nobody.
	listens bool
}

// prepare readies a new lease for its caller. If it reports false, the lease has ended.
func (c *Conn) prepare(ctx context.Context) (ready bool, err error) {
	config, s, keep := c.pool.config, c.session, false
	defer func() {
		if !ready {
			c.end(keep)
		}
	}()
	now := time.Now()
	if c.lease.Reused() && s.expired(now) || !c.answers(ctx, now.Sub(s.idleSince)) {
		return false, nil
	}
	switch {
	case config.PrepareConn != nil:
		keep, err = config.PrepareConn(ctx, s.conn)
		return keep && err == nil, err
	//lint:ignore SA1019 programs still set it
	case config.BeforeAcquire != nil:
		//lint:ignore SA1019 as above
		return config.BeforeAcquire(ctx, s.conn), nil
	}
	return true, nil
}

// answers pings the connection if that is due.
func (c *Conn) answers(ctx context.Context, rested time.Duration) bool {
	config, due := c.pool.config, rested > pingAfter
	if config.ShouldPing != nil {
		due = config.ShouldPing(ctx, jackc.ShouldPingParams{Conn: c.session.conn, IdleDuration: rested})
	}
	if !due {
		return true
	}
	if config.PingTimeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, config.PingTimeout)
		defer cancel()
	}
	return c.Ping(ctx) == nil
}

// Release ends the lease. A connection that is in a transaction, in the middle of a
// result or listening is closed. Releasing twice is releasing once.
func (c *Conn) Release() {
	s := c.session
	if s == nil {
		return
	}
	if tracers := c.pool.tracers; tracers.release != nil {
		tracers.release.TraceRelease(tracers.pool, jackc.TraceReleaseData{Conn: s.conn})
	}
	if hook := c.pool.config.AfterRelease; hook != nil && s.reusable() {
		later := *c
		c.session = nil
		go func() { later.end(hook(s.conn)) }()
	} else {
		c.end(true)
	}
}

func (c *Conn) end(keep bool) {
	s := c.session
	c.session, s.idleSince = nil, time.Now()
	keep = keep && !c.listens && s.reusable() && !s.expired(s.idleSince)
	if !s.state.CompareAndSwap(leased, idle) {
		close(s.returned)
	} else if keep {
		c.lease.Release()
	}
	c.lease.Close()
}

// Conn returns pgx's connection, for instance to call WaitForNotification. From then on
// the lease may last for any time without being reported as a leak.
func (c *Conn) Conn() *pgx.Conn {
	c.lease.ExpectLong()
	return c.session.conn
}

// Exec is [pgx.Conn.Exec]. After a LISTEN, the lease is not reported as a leak.
func (c *Conn) Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error) {
	tag, err := c.session.conn.Exec(ctx, sql, args...)
	if tag.String() == "LISTEN" {
		c.listens = true
		c.lease.ExpectLong()
	}
	return tag, err
}

// Query is [pgx.Conn.Query].
func (c *Conn) Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error) {
	return c.session.conn.Query(ctx, sql, args...)
}

// QueryRow is [pgx.Conn.QueryRow].
func (c *Conn) QueryRow(ctx context.Context, sql string, args ...any) pgx.Row {
	return c.session.conn.QueryRow(ctx, sql, args...)
}

// SendBatch is [pgx.Conn.SendBatch].
func (c *Conn) SendBatch(ctx context.Context, b *pgx.Batch) pgx.BatchResults {
	return c.session.conn.SendBatch(ctx, b)
}

// CopyFrom is [pgx.Conn.CopyFrom].
func (c *Conn) CopyFrom(ctx context.Context, table pgx.Identifier, columns []string, source pgx.CopyFromSource) (int64, error) {
	return c.session.conn.CopyFrom(ctx, table, columns, source)
}

// Begin is [pgx.Conn.Begin].
func (c *Conn) Begin(ctx context.Context) (pgx.Tx, error) { return c.session.conn.Begin(ctx) }

// BeginTx is [pgx.Conn.BeginTx].
func (c *Conn) BeginTx(ctx context.Context, options pgx.TxOptions) (pgx.Tx, error) {
	return c.session.conn.BeginTx(ctx, options)
}

// Ping is [pgx.Conn.Ping].
func (c *Conn) Ping(ctx context.Context) error { return c.session.conn.Ping(ctx) }
