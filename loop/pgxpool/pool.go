// Package pgxpool keeps pgx's connections in a [loop.Loop], so that one cap covers
// every database and idle tenants give way to busy ones. It stands in for
// github.com/jackc/pgx/v5/pgxpool, and has that package's method names:
//
//	db := pgxpool.New(l, "tenant-17", cfg)
//
// docs/databases.md lists the settings and the differences.
package pgxpool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	jackc "github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/puddle/v2"

	"github.com/berth/berth/loop"
)

const (
	ownPackage = "github.com/berth/berth/loop/pgxpool"
	queryClass = "sql"
	// cancelClass is apart from the queries, since a class always keeps a slot:
	// a cancel request must get through when queries hold all that they may.
	cancelClass = "cancel"
)

// Pool is one database's connections. Its methods may be called from any goroutine.
type Pool struct {
	loop     *loop.Loop
	name     string
	config   *jackc.Config
	sessions *loop.SessionPool[*session]
	tracers  tracers
	// err is a fault in the config, which every call returns.
	err error
}

// New returns a pool whose connections belong to peer in l. It connects when it is
// first used. cfg must come from [pgx.ParseConfig], and is copied. Its pool_max_conns
// and other pool_ parameters apply; without that one, only the loop limits the pool.
func New(l *loop.Loop, peer string, cfg *pgx.ConnConfig) *Pool {
	cfg = cfg.Copy()
	_, limited := cfg.RuntimeParams["pool_max_conns"]
	config, err := jackc.ParseConfig(takePoolParams(cfg.RuntimeParams))
	if err != nil {
		return &Pool{err: err}
	}
	if config.ConnConfig = cfg; !limited {
		config.MaxConns = 0
	}
	return NewWithConfig(l, peer, config)
}

// takePoolParams removes the pool's settings from params, and returns them as a connection string.
func takePoolParams(params map[string]string) string {
	var taken strings.Builder
	quote := strings.NewReplacer(`\`, `\\`, `'`, `\'`)
	maps.DeleteFunc(params, func(key, value string) bool {
		if !strings.HasPrefix(key, "pool_") {
			return false
		}
		fmt.Fprintf(&taken, "%s='%s' ", key, quote.Replace(value))
		return true
	})
	return taken.String()
}

// NewWithConfig is New for the whole config of jackc's pool, with hooks such as
// AfterConnect. A MaxConns of 0 leaves the limit to the loop. MinIdleConns counts as
// MinConns, and HealthCheckPeriod has no use: the loop watches idle connections all the time.
func NewWithConfig(l *loop.Loop, peer string, config *jackc.Config) *Pool {
	p := &Pool{loop: l, name: peer, config: config.Copy()}
	if p.tracers, p.err = tracersOf(config); p.err != nil {
		return p
	}
	l.DeclareClass(queryClass)
	l.DeclareClass(cancelClass)
	p.sessions = loop.NewSessionPool[*session](l, peer, loop.SessionPoolConfig{
		Contact: loop.Contact{Class: queryClass, Dial: p.login, Groups: []string{serverGroup(config.ConnConfig)}, Max: int(config.MaxConns)},
		Min:     int(max(config.MinConns, config.MinIdleConns)),
	})
	return p
}

// Close fails the calls that wait, and returns when every connection has been
// released and closed.
func (p *Pool) Close() {
	if p.err == nil {
		_ = p.sessions.Close(context.Background()) // it fails only with its context
	}
}

// Acquire leases a connection until [Conn.Release]. A failed login returns pgx's own
// error, and a wait that times out a [*loop.CheckoutError].
func (p *Pool) Acquire(ctx context.Context) (*Conn, error) {
	if p.err != nil {
		return nil, p.err
	}
	if p.tracers.acquire == nil {
		return p.acquire(ctx)
	}
	ctx = p.tracers.acquire.TraceAcquireStart(ctx, p.tracers.pool, jackc.TraceAcquireStartData{})
	c, err := p.acquire(ctx)
	end := jackc.TraceAcquireEndData{Err: err}
	if err == nil {
		end.Conn = c.session.conn
	}
	p.tracers.acquire.TraceAcquireEnd(ctx, p.tracers.pool, end)
	return c, err
}

var errNoneFit = errors.New("pgxpool: new connections keep failing PrepareConn, BeforeAcquire or a ping")

// maxUnfit is how many new connections one Acquire may turn down. Old ones run out by themselves.
const maxUnfit = 3

func (p *Pool) acquire(ctx context.Context) (*Conn, error) {
	for unfit := 0; unfit < maxUnfit; {
		s, lease, err := p.sessions.Checkout(ctx)
		if errors.Is(err, loop.ErrClosed) {
			return nil, fmt.Errorf("%w: %w", puddle.ErrClosedPool, err)
		} else if err != nil {
			return nil, err
		}
		if !s.state.CompareAndSwap(idle, leased) {
			lease.Close() // the loop has interrupted it already
			continue
		}
		lease.SetCaller(ownPackage, "github.com/jackc/pgx/v5")
		c := &Conn{pool: p, session: s, lease: lease}
		if !lease.Reused() {
			unfit++
		}
		if ready, err := c.prepare(ctx); ready {
			return c, nil
		} else if err = cmp.Or(err, ctx.Err()); err != nil {
			return nil, err
		}
	}
	return nil, errNoneFit
}

// AcquireFunc leases a connection while f runs.
func (p *Pool) AcquireFunc(ctx context.Context, f func(*Conn) error) error {
	c, err := p.Acquire(ctx)
	if err != nil {
		return err
	}
	defer c.Release()
	return f(c)
}

// Ping checks that the server answers.
func (p *Pool) Ping(ctx context.Context) error {
	return p.AcquireFunc(ctx, func(c *Conn) error { return c.Ping(ctx) })
}

// Exec is [pgx.Conn.Exec] on a leased connection.
func (p *Pool) Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error) {
	c, err := p.Acquire(ctx)
	if err != nil {
		return pgconn.CommandTag{}, err
	}
	defer c.Release()
	return c.Exec(ctx, sql, args...)
}

// CopyFrom is [pgx.Conn.CopyFrom] on a leased connection.
func (p *Pool) CopyFrom(ctx context.Context, table pgx.Identifier, columns []string, source pgx.CopyFromSource) (int64, error) {
	c, err := p.Acquire(ctx)
	if err != nil {
		return 0, err
	}
	defer c.Release()
	return c.CopyFrom(ctx, table, columns, source)
}

// Query is [pgx.Conn.Query] on a connection that is leased until the rows are closed
// or have all been read. After an error, the rows report it too.
func (p *Pool) Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error) {
	c, err := p.Acquire(ctx)
	if err != nil {
		return failed(err).Query()
	}
	r, err := c.Query(ctx, sql, args...)
	if err != nil {
		c.Release()
		return failed(err).Query()
	}
	return &rows{r, c}, nil
}

// QueryRow is [pgx.Conn.QueryRow] on a connection that is leased until Scan.
func (p *Pool) QueryRow(ctx context.Context, sql string, args ...any) pgx.Row {
	c, err := p.Acquire(ctx)
	if err != nil {
		return failed(err).QueryRow()
	}
	return &row{c.QueryRow(ctx, sql, args...), c}
}

// SendBatch is [pgx.Conn.SendBatch] on a connection that is leased until the results are
// closed, or, if the batch begins a transaction, until that ends.
func (p *Pool) SendBatch(ctx context.Context, b *pgx.Batch) pgx.BatchResults {
	c, err := p.Acquire(ctx)
	if err != nil {
		return pgx.FailedBatchResults(b, err)
	}
	results := c.SendBatch(ctx, b)
	if begun := results.Tx(); begun != nil {
		return &txBatch{results, &tx{begun, c}}
	}
	return &batch{results, c}
}

// Begin is BeginTx with the default options.
func (p *Pool) Begin(ctx context.Context) (pgx.Tx, error) { return p.BeginTx(ctx, pgx.TxOptions{}) }

// BeginTx starts a transaction on a connection that is leased until Commit or Rollback.
func (p *Pool) BeginTx(ctx context.Context, options pgx.TxOptions) (pgx.Tx, error) {
	c, err := p.Acquire(ctx)
	if err != nil {
		return nil, err
	}
	begun, err := c.BeginTx(ctx, options)
	if err != nil {
		c.Release()
		return nil, err
	}
	return &tx{begun, c}, nil
}
