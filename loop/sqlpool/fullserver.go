package sqlpool

import (
	"cmp"
	"context"
	"database/sql/driver"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/berth/berth/loop"
)

// A server may have room for fewer sessions than the loop has slots. Idle sessions
// would then lock out every database that has none, so a login that is refused for
// that reason closes some and tries again.
//
// A connector does not say which server it leads to, so the sessions that have been idle
// longest go first, whatever their server. The limits below bound what a server that
// stays full can cost the others.
const (
	// A login closes 1, 2, 4... sessions, and gives up after futileRounds in a row.
	// A round is not futile if another refused login got in, which may have taken the room.
	futileRounds = 3
	maxRounds    = 12
	// noRoomPause is how long a database closes none after it has given up.
	noRoomPause = time.Second
	// serverLag is allowed for a server to end a session after its goodbye. It grows with each
	// futile round, from nothing: while a login pauses, another can take its room.
	serverLag = 5 * time.Millisecond
)

// roomFound counts the logins that got in after a refusal.
var roomFound atomic.Int64

// connectMakingRoom is the driver's Connect.
func (c *Connector) connectMakingRoom(ctx context.Context) (driver.Conn, error) {
	futile, found := 0, roomFound.Load()
	for round := 0; ; round++ {
		conn, err := c.driver.Connect(ctx)
		if err == nil && round > 0 {
			roomFound.Add(1)
		}
		if err == nil || !saysServerIsFull(err) || now() < time.Duration(c.noRoomUntil.Load()) {
			return conn, err
		}
		if latest := roomFound.Load(); latest != found {
			futile, found = 0, latest
		}
		if futile == futileRounds || round == maxRounds {
			c.noRoomUntil.Store(int64(now() + noRoomPause))
			return nil, err
		}
		if !c.closeOthersIdle(ctx, 1<<futile) && !anyClosing(c.loop) && roomFound.Load() == found {
			return nil, err
		}
		sleep(ctx, time.Duration(futile*futile)*serverLag)
		futile++
	}
}

func anyClosing(l *loop.Loop) bool {
	return slices.ContainsFunc(openSessions.list(), func(s *session) bool { return s.connector.loop == l && s.closing.Load() })
}

// saysServerIsFull goes by the text, which is all that drivers' errors have in common.
// PostgreSQL gives the limit of one role or database the same code as the server's.
func saysServerIsFull(err error) bool {
	text := strings.ToLower(err.Error())
	has := func(phrase string) bool { return strings.Contains(text, phrase) }
	return !has("too many connections for") && slices.ContainsFunc([]string{
		"too many connections",       // MySQL and MariaDB
		"too many clients",           // PostgreSQL
		"remaining connection slots", // PostgreSQL, at its reserve
		"no more connections",        // PgBouncer
		"(sqlstate 53300)",           // PostgreSQL's code, in any language, from pgx
		"(53300)",                    // and from lib/pq. Bare, it could be a port or a tenant.
	}, has)
}

// closeOthersIdle closes up to n idle sessions of the loop's other databases, and waits
// until they are gone. It reports whether there were any. It spares pinned peers, as
// eviction does.
func (c *Connector) closeOthersIdle(ctx context.Context, n int) bool {
	snapshot, err := c.loop.Snapshot(ctx, loop.SnapshotOptions{Filter: func(p loop.PeerSnapshot) bool { return p.Pinned }})
	if err != nil {
		return false
	}
	pinned := map[string]bool{}
	for _, p := range snapshot.Peers {
		pinned[p.Name] = true
	}
	type candidate struct {
		owner *Connector
		since int64
	}
	var idle []candidate
	for _, s := range openSessions.list() {
		if since := s.idleSince.Load(); since != 0 && s.connector != c && s.connector.loop == c.loop && !pinned[s.connector.peer()] {
			idle = append(idle, candidate{s.connector, since})
		}
	}
	slices.SortFunc(idle, func(a, b candidate) int { return cmp.Compare(a.since, b.since) })

	var closing []*session
	for i := 0; i < len(idle) && len(closing) < n; i++ {
		lease, ok := c.loop.Peer(idle[i].owner.peer()).TryCheckout(c.open)
		if !ok {
			continue
		}
		if s, ok := lease.Value().(*session); ok {
			closing = append(closing, s)
			lease.Close()
		} else {
			lease.Release()
		}
	}
	for _, s := range closing {
		select {
		case <-s.gone:
		case <-ctx.Done():
		}
	}
	return len(closing) > 0
}

// openSessions holds each session from its login to the end of its Close.
var openSessions sessionSet

// A sessionSet is replaced whole at each change, which is cheap beside a login.
type sessionSet struct{ current atomic.Pointer[[]*session] }

func (set *sessionSet) list() []*session {
	if list := set.current.Load(); list != nil {
		return *list
	}
	return nil
}

func (set *sessionSet) add(s *session) {
	set.change(func(list []*session) []*session { return append(list, s) })
}

func (set *sessionSet) remove(s *session) {
	set.change(func(list []*session) []*session {
		return slices.DeleteFunc(list, func(other *session) bool { return other == s })
	})
}

func (set *sessionSet) change(edit func([]*session) []*session) {
	for {
		old := set.current.Load()
		next := edit(slices.Clone(set.list()))
		if set.current.CompareAndSwap(old, &next) {
			return
		}
	}
}
