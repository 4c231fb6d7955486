package sqlpool

import (
	"context"
	"database/sql/driver"
	"fmt"
	"reflect"
	"sync/atomic"
)

// An in-memory SQLite database lives in its connections, so whatever makes the loop close
// one could destroy it. They hold no socket and no server's session, which is what the cap
// is for. So a login that finds such a database leaves all its connections to database/sql.

// errInMemory ends that login. A call that gets it is tried again on a new connection.
var errInMemory = fmt.Errorf("sqlpool: the database is in memory, so database/sql keeps its connections (%w)", driver.ErrBadConn)

// inMemory is a Connector's state for such a database.
type inMemory struct {
	found atomic.Bool
	// first is the login's connection until database/sql takes it. The connector may have filled it.
	first atomic.Pointer[driver.Conn]
}

// leaveLoop takes over conn, a login's connection to a database in memory.
func (c *Connector) leaveLoop(conn driver.Conn) {
	if !c.memory.first.CompareAndSwap(nil, &conn) {
		_ = conn.Close()
	}
	if c.memory.found.Store(true); c.closed() {
		c.memory.closeFirst()
	}
}

func (m *inMemory) connect(ctx context.Context, c driver.Connector) (driver.Conn, error) {
	if first := m.first.Swap(nil); first != nil {
		return *first, nil
	}
	return c.Connect(ctx)
}

func (m *inMemory) closeFirst() {
	if first := m.first.Swap(nil); first != nil {
		_ = (*first).Close()
	}
}

// livesInMemory asks SQLite itself, since a connector does not show its data source name.
func livesInMemory(ctx context.Context, conn driver.Conn) bool {
	if !isSQLite(reflect.ValueOf(conn), maxWrappers) {
		return false
	}
	stmt, err := prepare(ctx, conn, "PRAGMA database_list")
	if err != nil {
		return false
	}
	defer stmt.Close()
	rows, err := queryStmt(ctx, conn, stmt, nil)
	if err != nil {
		return false
	}
	defer rows.Close()
	// The first row is the main database's number, name and file.
	row := make([]driver.Value, len(rows.Columns()))
	return len(row) == 3 && rows.Next(row) == nil && (row[2] == nil || fmt.Sprintf("%s", row[2]) == "")
}
