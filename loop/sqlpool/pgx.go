package sqlpool

import (
	"database/sql/driver"
	"reflect"
)

// cleanupOf returns a channel that closes with the socket if conn is one that pgx
// has given up, and otherwise nil. After a timeout pgx cancels the query and says
// goodbye in the background, and its Close does not wait for that. The way there
// is conn.Conn().PgConn(), taken by name so as not to depend on pgx.
func cleanupOf(conn driver.Conn) <-chan struct{} {
	native := get(reflect.ValueOf(conn).MethodByName("Conn"))
	if !native.IsValid() {
		return nil
	}
	wire := get(native.MethodByName("PgConn"))
	if !wire.IsValid() {
		return nil
	}
	if pg, ok := wire.Interface().(pgConn); ok && pg.IsClosed() {
		return pg.CleanupDone()
	}
	return nil
}

type pgConn interface {
	IsClosed() bool
	CleanupDone() chan struct{}
}

// get calls method if it exists, takes nothing and returns one pointer.
func get(method reflect.Value) reflect.Value {
	if !method.IsValid() {
		return reflect.Value{}
	}
	if t := method.Type(); t.NumIn() != 0 || t.NumOut() != 1 || t.Out(0).Kind() != reflect.Pointer {
		return reflect.Value{}
	}
	return method.Call(nil)[0]
}
