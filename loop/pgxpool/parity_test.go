package pgxpool_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	jackc "github.com/jackc/pgx/v5/pgxpool"

	"github.com/berth/berth/loop/internal/looptest"
	"github.com/berth/berth/loop/internal/storetest"
)

// database is sqlc's DBTX, and the rest of what the two pools share.
type database interface {
	querier
	Exec(context.Context, string, ...any) (pgconn.CommandTag, error)
	Query(context.Context, string, ...any) (pgx.Rows, error)
	CopyFrom(context.Context, pgx.Identifier, []string, pgx.CopyFromSource) (int64, error)
	SendBatch(context.Context, *pgx.Batch) pgx.BatchResults
	Begin(context.Context) (pgx.Tx, error)
	BeginTx(context.Context, pgx.TxOptions) (pgx.Tx, error)
	Ping(context.Context) error
	Close()
}

func errOf[T any](_ T, err error) error { return err }

// Each pool has one connection, so a step that keeps its lease stops the next.
func (pg postgres) behavesAsJackcsPool(t *testing.T) {
	plain, err := jackc.New(t.Context(), pg.url("pool_max_conns=1"))
	looptest.Check(t, err)
	defer plain.Close()
	ours := open(t, storetest.Start(t, 4), "db", pg.config(t, "pool_max_conns=1"))
	ctx := looptest.Within(t, looptest.Patience)
	const insert = "insert into numbers values ($1)"
	all := func(db database) string {
		rows, _ := db.Query(ctx, "select n from numbers order by n")
		return fmt.Sprint(pgx.CollectRows(rows, pgx.RowTo[int]))
	}
	for _, step := range []struct {
		name, want string
		run        func(database) any
	}{
		{"create", "<nil>", func(db database) any { return errOf(db.Exec(ctx, "create temp table numbers (n int primary key)")) }},
		{"exec", "INSERT 0 1 <nil>", func(db database) any { return fmt.Sprint(db.Exec(ctx, insert, 1)) }},
		{"server's error", "23505", func(db database) any { return errOf(db.Exec(ctx, insert, 1)).(*pgconn.PgError).Code }},
		{"no rows", "true", func(db database) any {
			return errors.Is(db.QueryRow(ctx, "select 1 where false").Scan(), pgx.ErrNoRows)
		}},
		{"bad query", "false true", func(db database) any {
			rows, err := db.Query(ctx, "selec")
			return fmt.Sprint(rows.Next(), err != nil && rows.Err() == err)
		}},
		{"failed scan", "true", func(db database) any {
			rows, _ := db.Query(ctx, "select 'a' union select 'b'")
			return rows.Next() && rows.Scan(new(int)) != nil
		}},
		{"rows closed early", "<nil>", func(db database) any {
			rows, _ := db.Query(ctx, "select generate_series(1, 10000)")
			rows.Next()
			rows.Close()
			rows.Close()
			return rows.Err()
		}},
		{"copy", "2 <nil>", func(db database) any {
			return fmt.Sprint(db.CopyFrom(ctx, pgx.Identifier{"numbers"}, []string{"n"}, pgx.CopyFromRows([][]any{{2}, {3}})))
		}},
		{"batch", "<nil> [1 2 3 4 5] <nil>", func(db database) any {
			var b pgx.Batch
			b.Queue(insert, 4)
			b.Queue(insert, 5)
			return fmt.Sprint(db.SendBatch(ctx, &b).Close(), " ", all(db))
		}},
		{"batch that begins a transaction", "<nil> [1 2 3 4 5] <nil>", func(db database) any {
			var b pgx.Batch
			b.BeginTx(pgx.TxOptions{})
			b.Queue(insert, 6)
			results := db.SendBatch(ctx, &b)
			return fmt.Sprint(errors.Join(results.Close(), results.Tx().Rollback(ctx)), " ", all(db))
		}},
		{"savepoint", "<nil> [1 2 3 4 5 7] <nil>", func(db database) any {
			return fmt.Sprint(pgx.BeginFunc(ctx, db, func(tx pgx.Tx) error {
				inner, err := tx.Begin(ctx)
				return errors.Join(err, errOf(inner.Exec(ctx, insert, 8)), inner.Rollback(ctx), errOf(tx.Exec(ctx, insert, 7)))
			}), " ", all(db))
		}},
		{"transaction's options, and use after its end", "25006 <nil> tx is closed", func(db database) any {
			tx, _ := db.BeginTx(ctx, pgx.TxOptions{AccessMode: pgx.ReadOnly})
			code := errOf(tx.Exec(ctx, "create table no (n int)")).(*pgconn.PgError).Code
			return fmt.Sprint(code, " ", tx.Rollback(ctx), " ", errOf(tx.Exec(ctx, insert, 9)))
		}},
		{"timeout", "true <nil>", func(db database) any {
			err := errOf(db.Exec(looptest.Within(t, storetest.Brief), "select pg_sleep(600)"))
			return fmt.Sprint(errors.Is(err, context.DeadlineExceeded), db.Ping(ctx))
		}},
		{"closed", "closed pool", func(db database) any {
			db.Close()
			rows, _ := db.Query(ctx, "select 1")
			rows.Close()
			return fmt.Sprintf("%.11s", rows.Err())
		}},
	} {
		looptest.Equal(t, step.name+", jackc's", fmt.Sprint(step.run(plain)), step.want)
		looptest.Equal(t, step.name, fmt.Sprint(step.run(ours)), step.want)
	}
}
