package pgxpool

import (
	"context"

	"github.com/jackc/pgx/v5"
)

// Each type here is one of pgx's results, and releases its connection when it ends.

// failed returns results, and through them rows, that only report err.
func failed(err error) pgx.BatchResults { return pgx.FailedBatchResults(new(pgx.Batch), err) }

type rows struct {
	pgx.Rows
	conn *Conn
}

func (r *rows) Close() {
	r.Rows.Close()
	r.conn.Release()
}

func (r *rows) Next() bool {
	more := r.Rows.Next()
	if !more {
		r.Close()
	}
	return more
}

func (r *rows) Scan(dest ...any) error {
	err := r.Rows.Scan(dest...)
	if err != nil {
		r.Close()
	}
	return err
}

func (r *rows) Values() ([]any, error) {
	values, err := r.Rows.Values()
	if err != nil {
		r.Close()
	}
	return values, err
}

type row struct {
	pgx.Row
	conn *Conn
}

func (r *row) Scan(dest ...any) error {
	defer r.conn.Release()
	return r.Row.Scan(dest...)
}

type batch struct {
	pgx.BatchResults
	conn *Conn
}

func (b *batch) Close() error {
	defer b.conn.Release()
	return b.BatchResults.Close()
}

// A txBatch leaves the connection to the transaction that it began.
type txBatch struct {
	pgx.BatchResults
	tx *tx
}

func (b *txBatch) Tx() pgx.Tx { return b.tx }

type tx struct {
	pgx.Tx
	conn *Conn
}

func (t *tx) Commit(ctx context.Context) error {
	defer t.conn.Release()
	return t.Tx.Commit(ctx)
}

func (t *tx) Rollback(ctx context.Context) error {
	defer t.conn.Release()
	return t.Tx.Rollback(ctx)
}
