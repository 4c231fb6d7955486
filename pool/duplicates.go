package pool

import "time"

// Two peers that dial each other at once have two connections. Each end may have
// written on either, so neither can be refused. If the handshake prefers one, the
// other is a spare: the last choice for a checkout, and closed once it is quiet.

// spareQuiet is how long a spare must be idle before it closes. It is more than a
// round trip, so that what the other end sent before it knew is still answered.
const spareQuiet = 750 * time.Millisecond

// duplicates is a peer's part in this.
type duplicates struct {
	// These count among its reusable connections.
	reusableInbound, reusablePreferred int
	// spare takes the place of idle and shared for spares.
	spare list[Conn]
	// resort says that which connections are spares may have changed.
	resort bool
}

func (c *Conn) isSpare() bool { return c.peer.reusablePreferred > 0 && !c.preferred }

// surplus reports whether c is a spare that its peer's limit has no room for. It gets
// no checkout, so that it drains however busy the peer is.
func (pl *Pool) surplus(c *Conn) bool {
	if !c.isSpare() {
		return false
	}
	limit := pl.limit(c.peer)
	return limit > 0 && c.peer.reusable > limit
}

func (p *peer) countDuplicate(c *Conn, change int) {
	if c.accepted() {
		p.reusableInbound += change
	}
	before := p.reusablePreferred
	if c.preferred {
		p.reusablePreferred += change
	}
	p.resort = p.resort || max(before, p.reusablePreferred) > 0
}

// shelve puts c, which has room for a lease, where a checkout will find it: in usual,
// unless it is a spare.
func (pl *Pool) shelve(c *Conn, usual *list[Conn]) {
	switch {
	case !c.isSpare():
		usual.push(&c.inList, c)
	case pl.surplus(c):
		c.inList.unlink()
	default:
		c.peer.spare.push(&c.inList, c)
	}
}

// resortSpares shelves p's connections again, now that its spares may be others.
func (pl *Pool) resortSpares(p *peer) {
	p.resort = false
	for c := range p.conns.all() {
		onShelf := c.inList.list == &p.idle || c.inList.list == &p.shared
		hasRoom := c.state == stateIdle || c.state == stateLeased && c.leases < c.maxLeases
		if !hasRoom || c.closeReason != ReasonNone || c.reclaimFor != ReasonNone || onShelf && !c.isSpare() {
			continue
		}
		c.inList.unlink()
		pl.serve(c, nil)
		pl.place(c)
		pl.armAge(c)
	}
}

// isUnneeded reports whether c is a shared connection that another one beat to all
// its waiters, as in a cold burst of HTTP/2 requests. Only a follower's counts,
// since other peers' may carry the other end's streams without a lease.
func (c *Conn) isUnneeded() bool {
	return c.uses == 0 && c.maxLeases > 1 && !c.watched && c.peer.follower != nil && c.peer.reusable > 1
}

// spareEnds returns when c is closed as a spare or as unneeded, or 0.
func (pl *Pool) spareEnds(c *Conn) time.Duration {
	if !c.isSpare() && !c.isUnneeded() || c.state != stateIdle || c.peer.reusable <= c.peer.settings.Min {
		return 0
	}
	return c.idleSince + spareQuiet
}
