package sqlpool

// This file holds all that sqlpool knows of the private parts of database/sql and of drivers.
// A driver is told neither the values of the Set methods, nor which sql.Stmt it prepares for, nor
// of a Stmt's Close once its connection has gone. Nothing here is written to.
// private_test.go fails if a release of Go changes these names.

import (
	"database/sql"
	"database/sql/driver"
	"fmt"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"
)

// The functions of database/sql that calledBy is asked about.
const (
	// sqlOwnConnect connects on the caller's own goroutine.
	sqlOwnConnect = "database/sql.(*DB).conn"
	// sqlNewStmt prepares for sql.DB.Prepare, and sqlKnownStmt for a later use of that Stmt.
	sqlNewStmt   = "database/sql.(*DB).prepare"
	sqlKnownStmt = "database/sql.(*Stmt).prepareOnConnLocked"
)

// calledBy returns which of the functions is behind database/sql's present call, or "".
// A wrapper can hide them, by its depth or with a goroutine, so "" must always be safe.
func calledBy(functions ...string) string {
	var stack [24]uintptr
	frames := runtime.CallersFrames(stack[:runtime.Callers(3, stack[:])])
	for entered := false; ; {
		frame, more := frames.Next()
		if slices.Contains(functions, frame.Function) {
			return frame.Function
		}
		inside := strings.HasPrefix(frame.Function, "database/sql.")
		if !more || entered && !inside {
			return ""
		}
		entered = inside
	}
}

// A dbView reads a sql.DB's fields. Like sql.DB.Stats, it does so under the DB's own lock.
type dbView struct {
	guard              sync.Locker
	maxOpen, maxIdle   *int
	lifetime, idleTime *time.Duration
	waitCount          *int64
	// deps is a map whose keys include each *sql.Stmt that is open.
	deps reflect.Value
}

var stmtQuery, _ = reflect.TypeFor[sql.Stmt]().FieldByName("query")

func viewOf(db *sql.DB) (*dbView, error) {
	field := func(name string) any {
		f := reflect.ValueOf(db).Elem().FieldByName(name)
		if !f.IsValid() {
			return nil
		}
		return reflect.NewAt(f.Type(), f.Addr().UnsafePointer()).Interface()
	}
	v := &dbView{deps: reflect.Indirect(reflect.ValueOf(field("dep")))}
	if as(field("mu"), &v.guard) && as(field("waitCount"), &v.waitCount) &&
		as(field("maxOpen"), &v.maxOpen) && as(field("maxIdleCount"), &v.maxIdle) &&
		as(field("maxLifetime"), &v.lifetime) && as(field("maxIdleTime"), &v.idleTime) &&
		v.deps.Kind() == reflect.Map && stmtQuery.Type == reflect.TypeFor[string]() {
		return v, nil
	}
	return nil, fmt.Errorf("sqlpool: cannot read the settings of a sql.DB in %s; upgrade berth", runtime.Version())
}

func as[T any](value any, to *T) (ok bool) {
	*to, ok = value.(T)
	return ok
}

func (v *dbView) limits() limits {
	v.guard.Lock()
	defer v.guard.Unlock()
	return limits{
		maxOpen: *v.maxOpen, lifetime: *v.lifetime, idleTime: *v.idleTime, everWaited: *v.waitCount > 0,
		// database/sql stores 0 for "not set", and -1 for "none".
		limitsIdle: *v.maxIdle != 0, maxIdle: max(*v.maxIdle, 0),
	}
}

// openStmts returns the database's open statements with that text.
func (v *dbView) openStmts(query string) (open []*sql.Stmt) {
	v.guard.Lock()
	defer v.guard.Unlock()
	key := reflect.New(v.deps.Type().Key()).Elem()
	for entries := v.deps.MapRange(); entries.Next(); {
		key.SetIterKey(entries)
		if stmt, ok := key.Interface().(*sql.Stmt); ok && key.Elem().Elem().FieldByIndex(stmtQuery.Index).String() == query {
			open = append(open, stmt)
		}
	}
	return open
}

func (v *dbView) isOpen(stmt *sql.Stmt) bool {
	v.guard.Lock()
	defer v.guard.Unlock()
	return v.deps.MapIndex(reflect.ValueOf(stmt)).IsValid()
}

// maxWrappers bounds how deep isSQLite looks.
const maxWrappers = 4

// isSQLite goes by the name of conn's type and package, or those of a connection that it wraps.
func isSQLite(conn reflect.Value, wrappers int) bool {
	for conn.Kind() == reflect.Interface || conn.Kind() == reflect.Pointer {
		conn = conn.Elem()
	}
	if conn.Kind() != reflect.Struct {
		return false
	}
	if strings.Contains(strings.ToLower(conn.Type().PkgPath()+"."+conn.Type().Name()), "sqlite") {
		return true
	}
	for i := 0; i < conn.NumField() && wrappers > 0; i++ {
		if field := conn.Field(i); field.Type().Implements(reflect.TypeFor[driver.Conn]()) && isSQLite(field, wrappers-1) {
			return true
		}
	}
	return false
}
