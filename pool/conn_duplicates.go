package pool

import (
	"time"

	"github.com/berth/berth/pool/internal/list"
)

// Two peers that dial each other at once have two connections. Each end may have
// written on either, so neither can be refused. If the handshake prefers one, the
// other is a duplicate: the last choice for a checkout, and closed once it is quiet.

func (c *Conn) isDuplicate() bool { return c.peer.count.preferred > 0 && !c.preferred }

// weighPreference runs when c, whose try was t, is about to count among its peer's connections.
// A peer that dials us after its preferred connection was established may have lost that one,
// say by a restart. So the new one stands in for it, until the old one is heard from.
func (c *Conn) weighPreference(t *try, now time.Duration) {
	if c.chosen = c.preferred; c.chosen || !c.accepted() || c.peer.count.preferred == 0 {
		return
	}
	doubted := false
	for other := range c.peer.conns.All() {
		if other.chosen && other.counts() {
			if other.readyAt >= t.connected {
				return // the two were dialled at once
			}
			doubted = true
		}
	}
	c.preferred = doubted
	for other := range c.peer.conns.All() {
		if other.chosen && other.preferred && other.counts() {
			other.setPreferred(false)
			other.idleSince = now
		}
	}
}

// Heard says that bytes have arrived on c, so that its other end is alive.
func (pl *Pool) Heard(c *Conn) {
	if !c.chosen || c.preferred || !c.counts() {
		return
	}
	pl.peers.mark(c.peer)
	for other := range c.peer.conns.All() {
		if other.counts() && other.preferred != other.chosen {
			other.setPreferred(other.chosen)
		}
	}
}

// counts reports whether c is among its peer's reusable connections.
func (c *Conn) counts() bool { return c.state.established() && c.closeReason == ReasonNone }

func (c *Conn) setPreferred(preferred bool) {
	if c.preferred, c.peer.reshelve = preferred, true; preferred {
		c.peer.count.preferred++
	} else {
		c.peer.count.preferred--
	}
}

// surplus reports whether c is a duplicate that its peer's limit has no room for. It gets
// no checkout, so that it drains however busy the peer is.
func (c *Conn) surplus() bool {
	return c.isDuplicate() && c.peer.limit() > 0 && c.peer.count.reusable > c.peer.limit()
}

// isUnneeded reports whether c is a shared connection that another one beat to all
// its waiters, as in a cold burst of HTTP/2 requests. Only a follower's counts,
// since other peers' may carry the other end's streams without a lease.
func (c *Conn) isUnneeded() bool {
	return c.uses == 0 && c.maxLeases > 1 && !c.watched && c.peer.follower != nil && c.peer.count.reusable > 1
}

// duplicateEnds returns when c is closed as a duplicate or as unneeded, or 0.
func (c *Conn) duplicateEnds() time.Duration {
	if !c.isDuplicate() && !c.isUnneeded() || c.state != stateIdle || c.peer.count.reusable <= c.peer.settings.Min {
		return 0
	}
	if c.chosen {
		return c.idleSince + doubtedQuiet
	}
	return c.idleSince + duplicateQuiet
}

// shelve puts c, which has room for a lease, where a checkout will find it: in usual,
// unless it is a duplicate.
func (c *Conn) shelve(usual *list.List[Conn]) {
	switch {
	case !c.isDuplicate():
		usual.Push(&c.inList, c)
	case c.surplus():
		c.inList.Unlink()
	default:
		if c.peer.duplicates == nil {
			c.peer.duplicates = new(list.List[Conn])
		}
		c.peer.duplicates.Push(&c.inList, c)
	}
}

// reshelve shelves p's connections again, now that its duplicates may be others.
func (pl *Pool) reshelve(p *peer) {
	p.reshelve = false
	for c := range p.conns.All() {
		inPlace := (c.inList.In(&p.idle) || c.inList.In(&p.shared)) && !c.isDuplicate()
		hasRoom := c.state == stateIdle || c.state == stateLeased && c.leases < c.maxLeases
		if hasRoom && !inPlace && c.closeReason == ReasonNone && !c.reclaiming() {
			c.inList.Unlink()
			pl.serveAndPlace(c)
			c.armAge(pl.clock)
		}
	}
}
