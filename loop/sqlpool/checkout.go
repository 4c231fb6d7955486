package sqlpool

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/berth/berth/loop"
)

const ownPackage = "github.com/berth/berth/loop/sqlpool"

// A checkout is one call's search for a session. It judges sessions as of its own
// start, so that one which is made for it is never turned down.
type checkout struct {
	limits
	began    time.Duration
	badConns int64
}

// checkOut returns a session of this database that is ready for use.
func (c *Connector) checkOut(ctx context.Context, lim limits) (_ *session, err error) {
	if c.db == nil {
		return nil, c.unusable // a wrapper has kept Attach's handle
	}
	if c.refusal.Load() != nil {
		c.refusal.Store(nil)
	}
	c.spare.Add(-1)
	defer func() {
		if err != nil {
			c.spare.Add(1)
		}
	}()
	ck := checkout{lim, now(), c.badConns.Load()}
	for {
		lease, err := c.lease(ctx, lim.maxOpen)
		if err != nil {
			return nil, err
		}
		lease.SetCaller(ownPackage, "database/sql")
		if s := lease.Value().(*session); s.begin(ctx, lease, ck) {
			return s, nil
		}
		if err := ctx.Err(); err != nil {
			return nil, err
		}
	}
}

// lease returns a lease on one of this database's sessions. If it meets another
// database's connection or failed login, it moves to a name of its own.
func (c *Connector) lease(ctx context.Context, maxOpen int) (*loop.Conn, error) {
	for {
		peer := c.peer()
		lease, err := c.connect(ctx, peer, maxOpen)
		if err != nil {
			login, failed := errors.AsType[*loginError](err)
			switch {
			case c.closed():
				return nil, errDBClosed
			case !failed || errors.Is(err, loop.ErrTimeout) || errors.Is(err, loop.ErrPaused):
				return nil, err
			case login.of == c.self:
				return nil, login.cause
			}
			c.renamed.Store(true)
			continue
		}
		switch s, _ := lease.Value().(*session); {
		case s != nil && s.connector == c:
			return lease, nil
		case s != nil && (s.connector.closed() || s.connector.renamed.Load()):
			lease.Close() // its database has left this name
		case peer == c.ownName:
			lease.Release()
			return nil, fmt.Errorf("sqlpool: a connection of peer %.200q was not made by its connector", c.name)
		default:
			lease.Release()
			c.renamed.Store(true)
		}
	}
}

func (c *Connector) peer() string {
	if c.renamed.Load() {
		return c.ownName
	}
	return c.name
}

func (c *Connector) connect(ctx context.Context, peer string, maxOpen int) (*loop.Conn, error) {
	wait := &untilClosed{Context: ctx, open: c.open}
	defer wait.end()
	// database/sql counts only the sessions in use. The loop counts those that are closing too.
	contact := c.contact
	contact.Max = maxOpen
	return c.loop.Connect(wait, peer, contact)
}
