package sqlpool

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"slices"
	"time"
)

// A statementCache keeps a session's statements from sql.DB.Prepare between leases, one
// for each text. database/sql asks for them again on every handle. Statements of a
// transaction, a sql.Conn or a single call are not cached.
//
// Errors in closing a cached statement have nobody to go to, as in database/sql.
type statementCache struct {
	connector *Connector
	conn      driver.Conn
	byQuery   map[string]*prepared
	// lent lists the statements in use in this lease, of which made are new.
	lent []*prepared
	made int
	// madeStmt says that this lease is that of a sql.DB.Prepare.
	madeStmt bool
	// roundTrip is how long the last prepare or close took.
	roundTrip time.Duration
}

// prepared is one of the driver's statements.
type prepared struct {
	own   driver.Stmt
	query string
	lent  bool
	// owners are the open sql.Stmts with this text, as of the end of the lease that prepared
	// it. A later one must not use it, as the schema may have changed in between.
	owners []*sql.Stmt
	// checked is Connector.prepares as of when no later one was seen.
	checked int64
}

// prepare returns a statement for purpose, which is sqlNewStmt, sqlKnownStmt or "".
// If it is not cached, the caller must close it.
func (sc *statementCache) prepare(ctx context.Context, query, purpose string) (_ driver.Stmt, cached bool, _ error) {
	p := sc.byQuery[query]
	switch {
	case p == nil || p.lent:
	case purpose == sqlKnownStmt && sc.isCurrent(p):
		return sc.lend(p), true, nil
	case purpose != "" || !sc.isWanted(p):
		// Close it first, or pgx would answer the prepare with this same statement.
		sc.close(p)
		p = nil
	}
	began, checked := now(), sc.connector.prepares.Load()
	own, err := prepare(ctx, sc.conn, query)
	sc.madeStmt = purpose == sqlNewStmt
	if err != nil || purpose == "" || p != nil {
		return own, false, err
	}
	if sc.byQuery == nil {
		sc.byQuery = map[string]*prepared{}
	}
	p = &prepared{own: own, query: query, checked: checked}
	sc.byQuery[query], sc.roundTrip = p, now()-began
	sc.made++
	return sc.lend(p), true, nil
}

func (sc *statementCache) lend(p *prepared) driver.Stmt {
	p.lent, sc.lent = true, append(sc.lent, p)
	return p.own
}

// isCurrent reports whether every open sql.Stmt with p's text may use p.
func (sc *statementCache) isCurrent(p *prepared) bool {
	if prepares := sc.connector.prepares.Load(); p.checked != prepares {
		for _, stmt := range sc.connector.db.openStmts(p.query) {
			if !slices.Contains(p.owners, stmt) {
				return false
			}
		}
		p.checked = prepares
	}
	return true
}

func (sc *statementCache) isWanted(p *prepared) bool {
	return slices.ContainsFunc(p.owners, sc.connector.db.isOpen)
}

// endLease takes back what was lent. By now a new sql.Stmt counts as open, though its
// caller does not have it yet.
func (sc *statementCache) endLease() {
	if sc.madeStmt {
		sc.connector.prepares.Add(1)
	}
	for _, p := range sc.lent {
		if p.lent = false; p.owners == nil {
			p.owners = sc.connector.db.openStmts(p.query)
		}
	}
	clear(sc.lent)
	sc.lent, sc.madeStmt = sc.lent[:0], false
}

const (
	// freeSample is how many open statements freeClosed looks at, so that a lease costs no
	// more for a program that has hundreds. A map's order is random, which gives each its turn.
	freeSample = 4
	// freeFor is how long it may go on.
	freeFor = 2 * time.Millisecond
)

// freeClosed closes some statements whose sql.Stmt has been closed, and reports whether it
// did. It runs at the end of a lease, when the caller has its result. Each may cost a round
// trip, so the caller pays for as many as it prepared, and for more only with time to spare.
func (sc *statementCache) freeClosed(ctx context.Context) bool {
	if len(sc.byQuery) == 0 {
		return false
	}
	owed, open, freed, began := sc.made, 0, 0, now()
	sc.made = 0
	deadline, timed := ctx.Deadline()
	for _, p := range sc.byQuery {
		if sc.isWanted(p) {
			if open++; open == freeSample {
				break
			}
			continue
		}
		hurried := ctx.Err() != nil || timed && time.Until(deadline) < 2*sc.roundTrip
		if freed >= owed && (hurried || freed > owed && now()-began > freeFor) {
			break
		}
		sc.close(p)
		freed++
	}
	return freed > 0
}

func (sc *statementCache) close(p *prepared) {
	began := now()
	delete(sc.byQuery, p.query)
	_ = p.own.Close()
	sc.roundTrip = now() - began
}

// closeAllFor is how long a connection that is closing spends on its statements.
// An embedded database needs each closed, which is quick. With a server each may
// cost a round trip while somebody waits for the slot, and they end with the session.
const closeAllFor = 100 * time.Millisecond

func (sc *statementCache) closeAll() {
	began := now()
	for _, p := range sc.byQuery {
		if sc.close(p); now()-began > closeAllFor {
			return
		}
	}
}
