package databases

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"
	"path/filepath"
	"sync"
	"testing"

	"github.com/berth/berth/loop/sqlpool"
)

// A hidingConnector shows only what driver.Conn demands, as the plainest of wrappers would.
type hidingConnector struct{ driver.Connector }

func (c hidingConnector) Connect(ctx context.Context) (driver.Conn, error) {
	conn, err := c.Connector.Connect(ctx)
	return struct{ driver.Conn }{conn}, err
}

func TestSQLiteInMemorySurvivesAFullLoop(t *testing.T) {
	for name, connector := range map[string]driver.Connector{
		"private":   sqliteFile(":memory:"),
		"shared":    sqliteFile("file:survivor?mode=memory&cache=shared"),
		"temporary": sqliteFile(""),
		"wrapped":   hidingConnector{sqliteFile(":memory:")},
	} {
		t.Run(name, func(t *testing.T) {
			l := startLoop(t, 1)
			exec := func(db *sql.DB, query string) {
				if _, err := db.Exec(query); err != nil {
					t.Errorf("%s: %v", query, err)
				}
			}
			db := sqlpool.OpenDB(l, "memory", connector)
			defer db.Close()
			db.SetMaxOpenConns(1)
			var first sync.WaitGroup
			for i := range 8 {
				first.Go(func() { exec(db, fmt.Sprintf("CREATE TABLE t%d (id text)", i)) })
			}
			first.Wait()

			file := sqlpool.OpenDB(l, "file", sqliteFile(filepath.Join(t.TempDir(), "db")))
			defer file.Close()
			exec(file, "CREATE TABLE other (id text)")
			if stats, err := l.PeerStats(t.Context(), "file"); err != nil || stats.Open != 1 {
				t.Errorf("a database in a file must stay in the loop: got %+v, %v", stats, err)
			}
			for i := range 8 {
				exec(db, fmt.Sprintf("INSERT INTO t%d VALUES ('kept')", i))
			}
		})
	}
}
