package pool

import (
	"time"

	"github.com/berth/berth/pool/internal/addrs"
	"github.com/berth/berth/pool/internal/lineup"
	"github.com/berth/berth/pool/internal/list"
	"github.com/berth/berth/pool/internal/patience"
	"github.com/berth/berth/pool/internal/queue"
	"github.com/berth/berth/pool/internal/share"
	"github.com/berth/berth/pool/internal/slowstart"
)

type peer struct {
	name string
	// home is its class unless a pattern says otherwise, or nil for the default.
	class, home *class
	// holder is ownHolder, or shared with the other dedicated peers of its name.
	holder    *share.Holder
	ownHolder share.Holder
	// own is what the user set for this name, or nil. settings adds what it inherits, and is
	// never nil. Each is replaced and not changed, since peers may share them.
	own, settings *PeerConfig
	// follower is nil unless a caller's contact has had Terms.
	follower *follower
	source   source

	*pursuit

	conns list.Roster[Conn]
	// These hold the connections that have room for a lease. Idle ones are in order of
	// release, and shared ones are leased already.
	idle, shared list.List[Conn]
	// duplicates are a last resort. It is nil until there has been one.
	duplicates *list.List[Conn]
	count      connCounts
	history    history
	heat       heat
	// movable is how many of its slots count in its class's turns.slots.
	movable int32

	inAll, inCache list.Node[peer]
	// dedication is set for a dedicated peer.
	dedication *dedication

	paused, leaderPaused bool
	// An anonymous peer is not found by name. It is dedicated, or it owns the inbound
	// connections whose handshakes have yet to name a peer.
	anonymous, dedicated bool
	marked               bool
	// reshelve says that which of its connections are duplicates may have changed.
	reshelve bool
}

// A pursuit is what a peer needs only while it wants a connection, or remembers a
// failure. Most peers are idle or cached, and share one that stays zero. So mark a peer,
// which gives it one of its own, before writing to these fields.
type pursuit struct {
	// waiters is in order of arrival. The same ones are in lineup.
	waiters list.List[Waiter]
	lineup  lineup.Lineup[Waiter]
	// patience is nil until a lease has been cut while others waited.
	patience *patience.Learner
	// offered is the latest contact that one of them brought.
	offered *Contact
	// nested says that a Resolver waits for this peer.
	nested bool
	// asker is set while its checkout is an inner one.
	asker *asker
	// failing counts the tasks that are still failing its waiters.
	failing   int
	adoptions peerAdoptions

	dials     list.List[Conn]
	slowStart slowstart.Limit
	// These count among dials.
	reserving, handshaking int
	// lingering counts dials that were ended, but whose driver has yet to return.
	lingering int
	runOns    int
	job       *Job
	// search is set while it waits for a look-up, its own or another peer's.
	search *search
	// resolveTook is the part of the next try that has gone on resolving.
	resolveTook time.Duration
	series      series
	// ruledOut holds the addresses that the series is not to try again.
	ruledOut []addrs.Addr
	timer    timer

	// gate is the one that it is queued at, or nil.
	gate  *gate
	lane  share.Rule
	place queue.Place[peer]
	// headStart is how much longer than usual this peer takes to dial and serve. The queue
	// ranks it as due that much earlier, or under overload it would get its turn too late.
	headStart time.Duration
	// lostTurn says that its addresses expired while it was queued to dial. After the new
	// look-up it goes to the front of the queue, or a short dns_ttl could starve it.
	lostTurn bool
	// inWarmUps is in its class's warmUps or, for an asker, in one of admission's inner queues.
	// inWarm is in its lane's list of peers that have an idle connection.
	inWarmUps, inWarm list.Node[peer]
	// atOwnLimit is its part of the pool's inbound.atOwnLimit.
	atOwnLimit int

	stages stageLog
}

// limit returns the most connections that p may have, or 0 for no limit.
func (p *peer) limit() int {
	limit := p.class.cfg.MaxPerPeer
	if p.settings.Max > 0 || p.anonymous {
		limit = p.settings.Max
	}
	if p.follower != nil {
		if own := p.follower.given.Terms.Max; own > 0 && (limit == 0 || own < limit) {
			return own
		}
	}
	return limit
}

// atLimit reports whether p may not have another dial or adoption.
func (p *peer) atLimit() bool {
	limit := p.limit()
	return limit > 0 && p.conns.Len() >= limit
}

func (p *peer) isPaused() bool { return p.paused || p.leaderPaused }

// available returns the connection that a checkout would get now. Shared ones
// come first, so that the others stay idle and can be evicted.
func (p *peer) available() *Conn {
	if c := p.shared.First(); c != nil {
		return c
	}
	if c := p.idle.Last(); c != nil || p.duplicates == nil {
		return c
	}
	return p.duplicates.Last()
}

// held returns how many slots p has that will soon serve a waiter.
func (p *peer) held() int { return p.count.established + p.dials.Len() - int(p.history.longLeases) }

// atWork is held without the idle ones, which a queued peer has been refused.
func (p *peer) atWork() int { return p.held() - p.idle.Len() }

// pursuing reports whether p has anything under way, or a timer.
func (p *peer) pursuing() bool {
	return p.waiters.Len()+p.adoptions.all.Len()+p.dials.Len()+p.lingering+p.runOns > 0 || p.job != nil || p.timer.Queued()
}
