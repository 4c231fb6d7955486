//lint:file-ignore SA1019 Drivers may still have only the deprecated interfaces.

package sqlpool

import (
	"context"
	"database/sql/driver"
	"errors"
)

// A handle has all of database/sql's optional interfaces. These functions pick
// the one that the driver has, and fall back as database/sql would.

func execConn(ctx context.Context, conn driver.Conn, query string, args []driver.NamedValue) (driver.Result, error) {
	switch own := conn.(type) {
	case driver.ExecerContext:
		args, err := convertArgs(conn, nil, args)
		if err != nil {
			return nil, err
		}
		return own.ExecContext(ctx, query, args)
	case driver.Execer:
		values, err := plainArgs(ctx, conn, nil, args)
		if err != nil {
			return nil, err
		}
		return own.Exec(query, values)
	}
	return nil, driver.ErrSkip
}

func queryConn(ctx context.Context, conn driver.Conn, query string, args []driver.NamedValue) (driver.Rows, error) {
	switch own := conn.(type) {
	case driver.QueryerContext:
		args, err := convertArgs(conn, nil, args)
		if err != nil {
			return nil, err
		}
		return own.QueryContext(ctx, query, args)
	case driver.Queryer:
		values, err := plainArgs(ctx, conn, nil, args)
		if err != nil {
			return nil, err
		}
		return own.Query(query, values)
	}
	return nil, driver.ErrSkip
}

func execStmt(ctx context.Context, conn driver.Conn, stmt driver.Stmt, args []driver.NamedValue) (driver.Result, error) {
	if own, ok := stmt.(driver.StmtExecContext); ok {
		args, err := convertArgs(conn, stmt, args)
		if err != nil {
			return nil, err
		}
		return own.ExecContext(ctx, args)
	}
	values, err := plainArgs(ctx, conn, stmt, args)
	if err != nil {
		return nil, err
	}
	return stmt.Exec(values)
}

func queryStmt(ctx context.Context, conn driver.Conn, stmt driver.Stmt, args []driver.NamedValue) (driver.Rows, error) {
	if own, ok := stmt.(driver.StmtQueryContext); ok {
		args, err := convertArgs(conn, stmt, args)
		if err != nil {
			return nil, err
		}
		return own.QueryContext(ctx, args)
	}
	values, err := plainArgs(ctx, conn, stmt, args)
	if err != nil {
		return nil, err
	}
	return stmt.Query(values)
}

func prepare(ctx context.Context, conn driver.Conn, query string) (driver.Stmt, error) {
	if own, ok := conn.(driver.ConnPrepareContext); ok {
		return own.PrepareContext(ctx, query)
	}
	stmt, err := conn.Prepare(query)
	if err == nil && ctx.Err() != nil {
		_ = stmt.Close()
		return nil, ctx.Err()
	}
	return stmt, err
}

func begin(ctx context.Context, conn driver.Conn, opts driver.TxOptions) (driver.Tx, error) {
	switch own, ok := conn.(driver.ConnBeginTx); {
	case ok:
		return own.BeginTx(ctx, opts)
	case opts.Isolation != 0:
		return nil, errors.New("sql: driver does not support non-default isolation level")
	case opts.ReadOnly:
		return nil, errors.New("sql: driver does not support read-only transactions")
	}
	tx, err := conn.Begin()
	if err == nil && ctx.Err() != nil {
		_ = tx.Rollback()
		return nil, ctx.Err()
	}
	return tx, err
}
