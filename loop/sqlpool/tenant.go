package sqlpool

import (
	"context"
	"crypto/rand"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"github.com/berth/berth/loop"
)

// closeWait bounds how long closing a database waits for its idle connections.
const closeWait = time.Second

const ownPackage = "github.com/berth/berth/loop/sqlpool"

// A tenant is one database's place in the loop, and the connector that
// database/sql sees. Its methods run on any goroutine.
type tenant struct {
	loop      *loop.Loop
	connector driver.Connector
	contact   loop.Contact
	db        *sql.DB

	// The tenant goes by name until it finds that another uses it too. From then
	// on it is renamed, and goes by ownName.
	name, ownName string
	renamed       atomic.Bool
	// hot is the handle for name. A renamed tenant is rare, and goes without.
	hot *loop.Peer
	// dialled says that the loop may hold connections of this tenant.
	dialled atomic.Bool
	// refusal is how the last login failed, until the next call. It answers the logins
	// that the loop starts by itself meanwhile, for a minimum or in place of a slow
	// one: database/sql would not try again, and retries can lock an account.
	refusal atomic.Pointer[loginError]
	// era advances whenever database/sql throws out a reused connection as bad.
	era atomic.Uint32
	// spendsRetries says that ResetSession has turned a call away for want of a ready
	// connection. Any Connect may since be the last try of a call that has had no other.
	spendsRetries atomic.Bool

	open      context.Context
	markClose context.CancelFunc
}

func newTenant(l *loop.Loop, peer string, c driver.Connector) *tenant {
	t := &tenant{loop: l, connector: c, name: peer, hot: l.Peer(peer), ownName: peer + " db=" + rand.Text()[:13]}
	t.contact = loop.Contact{Dial: t.login, Follows: []string{peer}}
	t.open, t.markClose = context.WithCancel(context.Background())
	return t
}

func (t *tenant) Driver() driver.Driver { return t.connector.Driver() }

// Connect returns a new handle, with a lease if a caller is waiting for it.
func (t *tenant) Connect(ctx context.Context) (driver.Conn, error) {
	h := &handle{tenant: t}
	if t.mayBeOpener(ctx) {
		return h, nil
	}
	if _, err := h.use(ctx); err != nil {
		return nil, err
	}
	if t.spendsRetries.Load() {
		h.spareTries = sqlRetries
	}
	return h, nil
}

// mayBeOpener reports whether ctx could be that of the goroutine with which
// database/sql connects for callers that SetMaxOpenConns held back. It knows none
// of their deadlines, and shelves the handle if they have left, which would pin
// a slot. Such a handle gets its lease at its first use.
func (t *tenant) mayBeOpener(ctx context.Context) bool {
	_, timed := ctx.Deadline()
	return !timed && ctx.Done() != nil && t.db.Stats().WaitCount > 0
}

// checkOut returns a session of this tenant that is ready for use.
func (t *tenant) checkOut(ctx context.Context) (*session, error) {
	t.forgetRefusal()
	for {
		peer := t.peer()
		lease, err := t.connect(ctx, peer)
		if err != nil {
			login, failed := errors.AsType[*loginError](err)
			switch {
			case t.closed():
				return nil, errDBClosed
			case !failed || errors.Is(err, loop.ErrTimeout) || errors.Is(err, loop.ErrPaused):
				return nil, err
			case login.tenant == t:
				return nil, login.cause
			}
			t.renamed.Store(true)
			continue
		}
		if _, ours := lease.Value().(*session); !ours && peer == t.ownName {
			lease.Release()
			return nil, fmt.Errorf("sqlpool: a connection of peer %.200q was not made by its connector", t.name)
		}
		if s := t.sessionOf(ctx, lease); s != nil {
			return s, nil
		}
		if err := ctx.Err(); err != nil {
			return nil, err
		}
	}
}

// tryCheckOut is checkOut, but returns nil where that would wait.
func (t *tenant) tryCheckOut(ctx context.Context) *session {
	t.forgetRefusal()
	for !t.renamed.Load() {
		lease, ok := t.hot.TryCheckout(ctx)
		if !ok {
			break
		}
		if s := t.sessionOf(ctx, lease); s != nil {
			return s
		}
	}
	return nil
}

func (t *tenant) forgetRefusal() {
	if t.refusal.Load() != nil {
		t.refusal.Store(nil)
	}
}

// sessionOf readies lease's session for use. If it is unfit or not this tenant's, it
// ends the lease and returns nil.
func (t *tenant) sessionOf(ctx context.Context, lease *loop.Conn) *session {
	switch s, _ := lease.Value().(*session); {
	case s != nil && s.tenant == t:
		lease.SetCaller(ownPackage, "database/sql")
		if s.begin(ctx, lease) {
			return s
		}
	case s != nil && (s.tenant.closed() || s.tenant.renamed.Load()):
		lease.Close() // its tenant has left this name
	default:
		lease.Release()
		t.renamed.Store(true)
	}
	return nil
}

func (t *tenant) peer() string {
	if t.renamed.Load() {
		return t.ownName
	}
	return t.name
}

func (t *tenant) connect(ctx context.Context, peer string) (*loop.Conn, error) {
	wait := &untilClosed{Context: ctx, open: t.open}
	defer wait.end()
	if peer == t.name {
		return t.hot.Connect(wait, t.contact)
	}
	return t.loop.Connect(wait, peer, t.contact)
}

func (t *tenant) closed() bool { return t.open.Err() != nil }

// Close is called by [sql.DB.Close]. Connections in use close when they are released.
func (t *tenant) Close() error {
	t.markClose()
	if t.dialled.Load() {
		t.closeConnections()
	}
	if closer, ok := t.connector.(io.Closer); ok {
		return closer.Close()
	}
	return nil
}

// closeConnections waits until the idle ones are gone, since the caller's next step
// may be to exit or to drop the database. A loop that has stopped fails these
// calls, and has closed them already.
func (t *tenant) closeConnections() {
	// CloseIdle ends the upkeep of a minimum, and Clear catches a release that is on
	// its way. Both reach ownName too.
	_ = t.loop.CloseIdle(context.Background(), t.name)
	_ = t.loop.Clear(context.Background(), t.name, loop.ClearOptions{})
	ctx, cancel := context.WithTimeout(context.Background(), closeWait)
	defer cancel()
	for pause := 100 * time.Microsecond; ; pause *= 2 {
		if stats, err := t.loop.PeerStats(ctx, t.peer()); err != nil || stats.Open <= stats.Leased {
			return
		}
		sleep(ctx, pause)
	}
}
