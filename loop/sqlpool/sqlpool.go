// Package sqlpool keeps the connections of any [database/sql] driver in a
// [loop.Loop], so that one cap covers every database and idle tenants give way
// to busy ones:
//
//	db := sqlpool.OpenDB(l, "tenant-17", connector)
//
// A query, a transaction or a [sql.Conn] holds a lease for as long as it lasts.
// In between, the connection is idle in the loop, which may evict it by calling
// the driver's Close. docs/databases.md lists the differences from [sql.OpenDB].
package sqlpool

import (
	"context"
	"database/sql"
	"database/sql/driver"

	"github.com/berth/berth/loop"
)

// maxIdleHandles is generous, as an idle handle holds no connection and saves
// preparing its statements again.
const maxIdleHandles = 1024

// OpenDB returns a database whose connections are made by c and belong to peer
// in l. It opens nothing yet. Closing it closes its connections, and c too if
// that is an [io.Closer].
//
// The loop's settings for peer apply. [sql.DB.SetMaxOpenConns] still limits the
// connections in use, while SetMaxIdleConns, SetConnMaxIdleTime and
// SetConnMaxLifetime do not reach them: use [loop.Config] for those.
//
// A failed login is not retried, and its error is the driver's own. Any other
// failure to get a connection is a [*loop.CheckoutError]. Two databases never
// share a connection, even if they are given one name.
func OpenDB(l *loop.Loop, peer string, c driver.Connector) *sql.DB {
	t := newTenant(l, peer, c)
	t.db = sql.OpenDB(t)
	t.db.SetMaxIdleConns(maxIdleHandles)
	return t.db
}

// Unwrap returns the driver's own connection behind what [sql.Conn.Raw] passes.
// As with Raw, do not use it once the callback has returned. It also accepts what
// a database from [sql.OpenDB] passes. It returns nil if conn is no connection,
// or if the Conn could not get one; the Conn's next call then says why.
func Unwrap(conn any) driver.Conn {
	h, ok := conn.(*handle)
	if !ok {
		own, _ := conn.(driver.Conn)
		return own
	}
	s, err := h.use(context.Background())
	if err != nil {
		h.failure = err
		return nil
	}
	return s.conn
}
