// Package sqlpool keeps the connections of any [database/sql] driver in a
// [loop.Loop], so that one cap covers every database and idle tenants give way
// to busy ones:
//
//	db := sqlpool.OpenDB(l, "tenant-17", connector)
//
// A query, a transaction or a [sql.Conn] holds a lease for as long as it lasts.
// In between, the connection is idle in the loop, which may evict it by calling
// the driver's Close. docs/databases.md has a recipe for each driver.
package sqlpool

// How it works: database/sql is left no connection to keep. Each of its tries calls
// Connect, which checks out a session (a real connection) and wraps it in a handle.
// When the try is over, the handle ends the lease and has itself closed.
// So database/sql alone decides what is repeated, and a caller waits in Connect,
// where database/sql holds no lock.

import (
	"context"
	"crypto/rand"
	"database/sql"
	"database/sql/driver"
	"errors"
	"io"
	"sync/atomic"
	"time"

	"github.com/berth/berth/loop"
)

// class is that of a database whose name no class of the user's matches.
const class = "sql"

// OpenDB returns a database whose connections are made by c and belong to peer
// in l. It opens nothing yet. Closing it closes its connections, and c too if
// that is an [io.Closer].
//
// The loop's settings for peer apply, and so do the database's Set methods.
//
// A failed login returns the driver's own error. Any other failure to get a
// connection is a [*loop.CheckoutError]. Two databases never share a connection,
// even if they are given one name.
//
// An in-memory SQLite database would be lost with its connections. So after the first
// login they are left to database/sql, as with [sql.OpenDB], and take no slots.
func OpenDB(l *loop.Loop, peer string, c driver.Connector) *sql.DB {
	connector := NewConnector(l, peer, c)
	db := sql.OpenDB(connector)
	connector.db, connector.unusable = viewOf(db)
	return db
}

// A Connector is one database's place in a loop. [OpenDB] makes one for you. Make
// your own to put a wrapper, such as otelsql's, between it and database/sql:
//
//	c := sqlpool.NewConnector(l, "tenant-17", connector)
//	db := otelsql.OpenDB(c)
//	err := c.Attach(db)
type Connector struct {
	loop   *loop.Loop
	driver driver.Connector
	// db is set before the first call. Until then, unusable says why it is not.
	db       *dbView
	unusable error

	contact loop.Contact
	// self is the contact's only way to the Connector. Close empties it, so that a
	// contact which the loop still holds keeps no password or key in memory.
	self *atomic.Pointer[Connector]

	// The database goes by name until it finds that another uses it too. From then
	// on it is renamed, and goes by ownName.
	name, ownName string
	renamed       atomic.Bool

	// dialled says that the loop may hold connections of this database.
	dialled atomic.Bool
	// refusal is how the last login failed, until the next call. It answers the logins
	// that the loop starts by itself meanwhile, for a minimum or in place of a slow
	// one: database/sql would not try again, and retries can lock an account.
	refusal atomic.Pointer[loginError]
	// noRoomUntil is when a login may next close other databases' sessions.
	noRoomUntil atomic.Int64
	// spare is the open sessions less the callers that hold one or wait for one.
	spare atomic.Int64
	// badConns counts the sessions on which a call has returned driver.ErrBadConn.
	badConns atomic.Int64
	// prepares counts the statements that sql.DB.Prepare has made.
	prepares atomic.Int64
	memory   inMemory

	open       context.Context
	markClosed context.CancelFunc
}

// NewConnector returns a connector for one [sql.DB], which then behaves as one from
// [OpenDB]. Its calls fail until it has been given to [Connector.Attach].
func NewConnector(l *loop.Loop, peer string, c driver.Connector) *Connector {
	l.DeclareClass(class)
	self := new(atomic.Pointer[Connector])
	connector := &Connector{
		loop: l, driver: c, self: self,
		name: peer, ownName: peer + " db=" + rand.Text()[:13],
		contact:  loop.Contact{Dial: dialThrough(self), Follows: []string{peer}, Class: class},
		unusable: errors.New("sqlpool: call Connector.Attach with the sql.DB before using it"),
	}
	connector.open, connector.markClosed = context.WithCancel(context.Background())
	self.Store(connector)
	return connector
}

// probeKey marks the context with which Attach asks for a handle that has no session.
type probeKey struct{ *Connector }

// Attach tells c which database was opened on it, so that it can obey that database's
// Set methods and free its statements. Call it once, before db is used. It opens no
// connection. It fails if a wrapper hides [driver.Validator], as leases would never end.
func (c *Connector) Attach(db *sql.DB) error {
	if c.db != nil {
		return errors.New("sqlpool: the Connector is already attached to a sql.DB")
	}
	probe := &handle{connector: c}
	conn, err := db.Conn(context.WithValue(context.Background(), probeKey{c}, probe))
	if err != nil {
		return err
	}
	if _ = conn.Close(); !probe.returned {
		c.unusable = errors.New("sqlpool: the sql.DB was not opened on this Connector, or a wrapper between them does not pass on driver.Validator's IsValid")
		return c.unusable
	}
	c.db, c.unusable = viewOf(db)
	return c.unusable
}

// Connect is for database/sql to call. It waits for a lease.
func (c *Connector) Connect(ctx context.Context) (driver.Conn, error) {
	if c.db == nil {
		if probe, ok := ctx.Value(probeKey{c}).(*handle); ok {
			return probe, nil
		}
		return nil, c.unusable
	}
	if !c.memory.found.Load() {
		if h, err := c.newHandle(ctx); err == nil || !c.memory.found.Load() {
			return h, err
		}
	}
	return c.memory.connect(ctx, c.driver)
}

func (c *Connector) newHandle(ctx context.Context) (driver.Conn, error) {
	h := &handle{connector: c, limits: c.db.limits()}
	// For callers that SetMaxOpenConns held back, database/sql connects on a goroutine
	// of its own. That knows no caller's context, and keeps the handle if they have all
	// left. So such a handle gets its lease at its first call.
	if h.limits.everWaited && calledBy(sqlOwnConnect) == "" {
		return h, nil
	}
	if _, err := h.use(ctx); err != nil {
		return nil, err
	}
	return h, nil
}

// Driver returns the driver of the connector that c was given.
func (c *Connector) Driver() driver.Driver { return c.driver.Driver() }

func (c *Connector) closed() bool { return c.open.Err() != nil }

// Close is for [sql.DB.Close] to call. Connections in use close when they are released.
func (c *Connector) Close() error {
	c.markClosed()
	c.self.Store(nil)
	c.memory.closeFirst()
	if c.dialled.Load() {
		c.closeConnections()
	}
	if closer, ok := c.driver.(io.Closer); ok {
		return closer.Close()
	}
	return nil
}

// closeWait bounds how long closing a database waits for its idle connections.
const closeWait = time.Second

// closeConnections waits until the idle ones are gone, since the caller's next step
// may be to exit or to drop the database. A loop that has stopped fails these
// calls, and has closed them already.
func (c *Connector) closeConnections() {
	// CloseIdle ends the upkeep of a minimum, and Clear catches a release that is on
	// its way. Both reach ownName too.
	_ = c.loop.CloseIdle(context.Background(), c.name)
	_ = c.loop.Clear(context.Background(), c.name, loop.ClearOptions{Forget: true})
	if c.renamed.Load() {
		_ = c.loop.RemovePeer(context.Background(), c.ownName)
	}
	ctx, cancel := context.WithTimeout(context.Background(), closeWait)
	defer cancel()
	for pause := 100 * time.Microsecond; ; pause *= 2 {
		if stats, err := c.loop.PeerStats(ctx, c.peer()); err != nil || stats.Open <= stats.Leased {
			return
		}
		sleep(ctx, pause)
	}
}

// Unwrap returns the driver's own connection behind what [sql.Conn.Raw] passes.
// As with Raw, do not use it once the callback has returned. It also accepts what
// a database from [sql.OpenDB] passes. It returns nil if conn is no connection,
// or if the Conn has none and can get none.
func Unwrap(conn any) driver.Conn {
	h, ok := conn.(*handle)
	if !ok {
		own, _ := conn.(driver.Conn)
		return own
	}
	s, err := h.use(context.Background())
	if err != nil {
		return nil
	}
	return s.conn
}
