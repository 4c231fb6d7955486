package sqlpool_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/berth/berth/loop"
)

// An insert is one random call. What goes wrong with it is fixed beforehand, so its
// outcome must not depend on the pool.
type insert struct {
	tenant int
	way    string
	// lostAnswers is how often the server applies it and the driver then says ErrBadConn.
	lostAnswers int
	// cancelled is whether its caller gives up while the server has it.
	cancelled bool
	// timeout, if positive, may end it anywhere, so only a bound can be checked.
	timeout time.Duration

	cancel  context.CancelFunc
	applied int
	err     error
}

type insertKey struct{}

var ways = []string{"call", "call with a prepare", "shared statement", "new statement", "Conn", "transaction", "statement in a transaction"}

func randomInserts(seed uint64, tenants int) []insert {
	r, inserts := rand.New(rand.NewPCG(seed, 0)), make([]insert, 1000)
	for i := range inserts {
		in := &inserts[i]
		in.tenant, in.way = r.IntN(tenants), ways[r.IntN(len(ways))]
		switch r.IntN(10) {
		case 0, 1:
			in.lostAnswers = 1 + r.IntN(4)
		case 2:
			in.cancelled = true
		case 3:
			in.timeout = time.Duration(1 + r.IntN(int(300*time.Microsecond)))
		}
	}
	return inserts
}

func serveInsert(ctx context.Context, c *fakeConn, call string) error {
	in, ok := ctx.Value(insertKey{}).(*insert)
	if !ok || !strings.HasPrefix(call, "exec") {
		return nil
	}
	switch in.applied++; {
	case in.applied <= in.lostAnswers:
		c.invalid = true
		return driver.ErrBadConn
	case in.cancelled:
		in.cancel()
		return ctx.Err()
	}
	return nil
}

func (in *insert) run(db *sql.DB, shared *sql.Stmt) (err error) {
	ctx := context.WithValue(context.Background(), insertKey{}, in)
	if in.timeout > 0 {
		ctx, in.cancel = context.WithTimeout(ctx, in.timeout)
	} else {
		ctx, in.cancel = context.WithCancel(ctx)
	}
	defer in.cancel()
	switch in.way {
	case "call":
		_, err = db.ExecContext(ctx, "insert")
	case "call with a prepare":
		_, err = db.ExecContext(ctx, "skip")
	case "shared statement":
		_, err = shared.ExecContext(ctx)
	case "new statement":
		var stmt *sql.Stmt
		if stmt, err = db.PrepareContext(ctx, "insert"); err == nil {
			defer stmt.Close()
			_, err = stmt.ExecContext(ctx)
		}
	case "Conn":
		var conn *sql.Conn
		if conn, err = db.Conn(ctx); err == nil {
			defer conn.Close()
			_, err = conn.ExecContext(ctx, "insert")
		}
	default:
		var tx *sql.Tx
		if tx, err = db.BeginTx(ctx, nil); err != nil {
			return err
		}
		defer tx.Rollback()
		if in.way == "transaction" {
			_, err = tx.ExecContext(ctx, "insert")
		} else {
			_, err = tx.StmtContext(ctx, shared).ExecContext(ctx)
		}
		if err == nil {
			err = tx.Commit()
		}
	}
	return err
}

// playInserts runs a seed's inserts in l, or through database/sql alone if l is nil.
func playInserts(t *testing.T, seed uint64, l *loop.Loop) []insert {
	const tenants, callers = 4, 12
	var fakes [tenants]*fakeDB
	var dbs [tenants]*sql.DB
	var shared [tenants]*sql.Stmt
	for i := range tenants {
		fakes[i] = &fakeDB{name: fmt.Sprint(i), before: serveInsert}
		dbs[i] = fakes[i].openIn(t, l)
		dbs[i].SetMaxOpenConns(i % 3)
		var err error
		shared[i], err = dbs[i].Prepare("insert")
		must(t, err)
	}
	inserts := randomInserts(seed, tenants)
	var wg sync.WaitGroup
	for caller := range callers {
		wg.Go(func() {
			for i := caller; i < len(inserts); i += callers {
				in := &inserts[i]
				in.err = in.run(dbs[in.tenant], shared[in.tenant])
			}
		})
	}
	wg.Wait()
	for i, f := range fakes {
		must(t, dbs[i].Close())
		eventually(t, "nothing is left open", func() bool { return f.open.Load() == 0 && f.statements.Load() == 0 })
	}
	return inserts
}

func TestRandomCallsReachTheServerAsOftenAsWithOpenDB(t *testing.T) {
	for seed := range uint64(4) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			plain, pooled := playInserts(t, seed, nil), playInserts(t, seed, startLoop(t, 2+3*int(seed)))
			for i, got := range pooled {
				want := plain[i]
				if got.timeout > 0 {
					if got.applied > 1 || got.err == nil && got.applied == 0 {
						t.Errorf("insert %d: %+v", i, got)
					}
				} else if got.applied != want.applied || !errors.Is(got.err, want.err) {
					t.Errorf("insert %d: got %+v, want %+v", i, got, want)
				}
			}
		})
	}
}
