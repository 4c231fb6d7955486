package databases

import (
	"testing"

	"github.com/XSAM/otelsql"
	"github.com/berth/berth/loop/sqlpool"
)

func TestOtelsqlWrapsTheConnector(t *testing.T) {
	forEachBackend(t, 1, func(r rig) {
		c := sqlpool.NewConnector(r.loop, "t0", r.connectorFor(r.loginOf(0)))
		db := otelsql.OpenDB(c)
		defer db.Close()
		r.must(c.Attach(db))
		stmt, err := db.Prepare(r.who)
		r.must(err)
		for nonce := range 3 {
			r.must(r.ask(r.open(1+nonce), 1+nonce, nonce))
			r.must(r.check(stmt.QueryRow(nonce), 0, nonce))
		}
		if n := r.count(db, r.prepared); n != 1 {
			r.Errorf("the server keeps %d statements", n)
		}
	})
}
