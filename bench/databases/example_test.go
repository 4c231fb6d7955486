package databases

import (
	"context"
	"fmt"
	"log"

	"github.com/jackc/pgx/v5"
	"github.com/berth/berth/bench/servers"
	"github.com/berth/berth/loop"
)

// pgxSession makes a pgx connection a loop.Session.
type pgxSession struct{ *pgx.Conn }

// Close also waits for the goodbye that pgx says in the background after a timeout.
func (s pgxSession) Close(ctx context.Context) error {
	err := s.Conn.Close(ctx)
	select {
	case <-s.PgConn().CleanupDone():
	case <-ctx.Done():
	}
	return err
}

// withTenant runs f on a connection to the database at url.
func withTenant(ctx context.Context, l *loop.Loop, tenant, url string, f func(*pgx.Conn) error) error {
	lease, err := l.Connect(ctx, tenant, loop.Contact{Dial: func(ctx context.Context) (loop.Link, error) {
		conn, err := pgx.Connect(ctx, url)
		if err != nil {
			return loop.Link{}, loop.Permanent(err) // a wrong password is not worth a retry
		}
		// With Conn, the loop drops an idle connection as soon as the server hangs up.
		return loop.Link{Conn: conn.PgConn().Conn(), Session: pgxSession{conn}, Value: conn}, nil
	}})
	if err != nil {
		return err
	}
	defer lease.Close() // unless it was released
	conn := lease.Value().(*pgx.Conn)
	err = f(conn)
	if pg := conn.PgConn(); !pg.IsClosed() && !pg.IsBusy() && pg.TxStatus() == 'I' {
		lease.Release()
	}
	return err
}

// Native pgx, with no database/sql: two databases take turns on one slot. Drain
// the loop before it stops, since pgx must not be closed in the middle of a query.
func Example_pgx() {
	server, err := servers.Postgres(password)
	if err != nil {
		log.Fatal(err)
	}
	defer server.Stop()

	cfg := loop.DefaultConfig()
	cfg.MaxConnections = 1
	l, err := loop.New(cfg)
	if err != nil {
		log.Fatal(err)
	}
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	go l.Run(ctx)
	defer l.Drain(ctx)

	for _, tenant := range []string{"postgres", "template1", "postgres"} {
		url := fmt.Sprintf("postgres://postgres:%s@%s/%s", password, server.Addr(), tenant)
		var name string
		err := withTenant(ctx, l, tenant, url, func(conn *pgx.Conn) error {
			return conn.QueryRow(ctx, "SELECT current_database()").Scan(&name)
		})
		fmt.Println(name, err)
	}
	// Output:
	// postgres <nil>
	// template1 <nil>
	// postgres <nil>
}
