package libp2ppool

import (
	"time"

	"github.com/berth/berth/loop"
)

// A stream that has gone quiet may be a slow transfer, which an eviction would cut, or one that
// its protocol keeps for ever. Nothing tells the two apart. So its connection gets a respite from
// eviction, but respites take only a part of the slots, and new connections always have the rest.
const (
	longestPause = 30 * time.Second
	// Respites hold at most one in respitePart of the slots.
	respitePart = 4
	// respiteTerm is how often one is reviewed, since limits change and the pool may want to retire the connection.
	respiteTerm = time.Second
	// A stream that has written bulk bytes counts as paused even after Close. Yamux's reader asks for
	// more once it has taken 128 KiB, and on a closed connection that fails its Read, with the rest unread.
	bulk = 100 << 10
)

// A respite belongs to one call of conn.keep.
type respite struct {
	conn  *conn
	until time.Duration
}

// lasts reports whether the connection, which is paused, may keep its lease.
func (r *respite) lasts(at time.Duration) bool {
	if at < r.until {
		return true
	}
	c := r.conn
	stats, err := c.transport.loop.Stats(c.open)
	if err != nil || !c.transport.manager.spare(c, &stats) {
		return false
	}
	r.until = at + respiteTerm
	return !isRetiring(c.handle)
}

func (r *respite) end() {
	if m := r.conn.transport.manager; r.until > 0 {
		m.do(func() { delete(m.spared, r.conn) })
	}
}

// spare begins or renews c's respite, if there is room for it.
func (m *manager) spare(c *conn, stats *loop.Stats) (granted bool) {
	slots, ours := stats.MaxConnections, stats.Classes[class]
	if ours.Max > 0 {
		slots = min(slots, ours.Max)
	}
	if c.accepted {
		slots = min(slots, 2*stats.MaxInbound) // which leaves callers half of theirs
	}
	m.do(func() {
		// Hosts on one loop divide the room by their numbers of connections.
		own := 0
		for _, p := range m.peers {
			own += len(p.pooled)
		}
		all := max(own, ours.Open-stats.Connecting)
		delete(m.spared, c)
		if granted = len(m.spared)*all < slots/respitePart*own; granted {
			m.spared[c] = true
		}
	})
	return granted
}
