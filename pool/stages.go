package pool

import (
	"cmp"
	"time"
)

// Stage is what a checkout waits for.
type Stage uint8

// Package loop documents each stage.
const (
	StageNone Stage = iota
	StageSlot
	StagePunchedHold
	StagePeerLimit
	StagePermit
	StageResolve
	StageLookup
	StageConnect
	StagePunch
	StageHandshake
	StageBackoff
	// stageQueued is a place in the dial queue. What that lacks is the same for
	// the whole queue, so it is worked out only when somebody asks.
	stageQueued
)

var stageNames = [...]string{
	"none", "slot", "punched_hold", "peer_limit", "permit", "resolve", "lookup",
	"connect", "punch", "handshake", "backoff",
}

// String returns the stage's name in snake case.
func (s Stage) String() string { return nameOf(stageNames[:], uint8(s)) }

// stageLog says where a peer's waiters are. The first of them each match a
// dial, furthest on first; the rest are blocked in stage.
type stageLog struct {
	stage, connectStage                       Stage
	inHandshake, inConnect, inReserve, behind int32

	// longest is what has held up the next dial most.
	longest    delay
	stageSince time.Duration
}

// A delay is a stretch of a wait, and the stage that it mostly went on.
type delay struct {
	stage    Stage
	from, to time.Duration
}

// longestSince returns the delay that has lasted longest since the given time,
// or the first of those that have.
func longestSince(since time.Duration, longest delay, others ...delay) delay {
	length := func(d delay) time.Duration { return max(d.to-max(d.from, since), 0) }
	for _, d := range others {
		if length(d) > length(longest) {
			longest = d
		}
	}
	return longest
}

func (pl *Pool) countStages(p *peer, stage Stage) {
	pl.addStages(p, -1)
	if stage != p.stage {
		pl.closeStage(p)
		p.stage = stage
	}
	left := p.waiters.len
	take := func(n int) int32 {
		n = min(n, left)
		left -= n
		return int32(n)
	}
	p.inHandshake = take(p.handshaking)
	p.inConnect = take(p.dials.len - p.handshaking - p.reserving)
	p.inReserve = take(p.reserving)
	p.behind = int32(left)
	if p.connectStage = StageConnect; p.punching() {
		p.connectStage = StagePunch
	}
	pl.addStages(p, 1)
}

func (pl *Pool) addStages(p *peer, sign int) {
	pl.byStage[p.stage] += sign * int(p.behind)
	if p.inHandshake|p.inConnect|p.inReserve != 0 {
		pl.byStage[StageHandshake] += sign * int(p.inHandshake)
		pl.byStage[p.connectStage] += sign * int(p.inConnect)
		pl.byStage[StageSlot] += sign * int(p.inReserve)
	}
}

func (pl *Pool) closeStage(p *peer) {
	if w := p.waiters.first(); w != nil && p.stage != StageNone {
		p.longest = longestSince(w.arrived, p.longest, pl.presentDelay(p))
	}
	p.stageSince = pl.now
}

func (pl *Pool) presentDelay(p *peer) delay {
	if p.stage == stageQueued {
		return delay{pl.lastLack, p.stageSince, pl.now}
	}
	return delay{p.stage, p.stageSince, pl.now}
}

// takeLongestStage leaves the stage behind, for a dial that follows at once.
func (pl *Pool) takeLongestStage(p *peer) Stage {
	pl.closeStage(p)
	p.longest = delay{stage: cmp.Or(p.longest.stage, StageSlot)}
	return p.longest.stage
}

// noteLostTry passes on to the next dial the time that went on c, which will
// never be established.
func (pl *Pool) noteLostTry(c *Conn) {
	p := c.peer
	if w := p.waiters.first(); w != nil && c.contact != nil {
		p.longest = longestSince(w.arrived, p.longest, pl.longestOfTry(w, c, c.try, c.state))
	}
}

// longestOfTry returns the longest part of w's wait for c, whose try t has got
// as far as the given state.
func (pl *Pool) longestOfTry(w *Waiter, c *Conn, t *try, reached state) delay {
	before, reserve := delay{t.blockedBy, w.arrived, t.admitted}, delay{StageSlot, t.admitted, pl.now}
	if reached == stateReserving {
		return longestSince(w.arrived, reserve, before)
	}
	reserve.to = t.started
	connect, handshake := delay{StageConnect, t.started, pl.now}, delay{}
	if c.contact.Punched {
		connect.stage = StagePunch
	}
	if reached == stateHandshaking {
		connect.to, handshake = t.connected, delay{StageHandshake, t.connected, pl.now}
	}
	return longestSince(w.arrived, connect, handshake, before, reserve)
}

func (pl *Pool) concrete(s Stage) Stage {
	if s == stageQueued {
		return pl.lack()
	}
	return s
}

// lack says what keeps the dial queue waiting.
func (pl *Pool) lack() Stage {
	switch {
	case pl.exhausted():
		return StageBackoff
	case pl.dials >= pl.cfg.MaxConnectingTotal && pl.hasRoom(1, false, pl.now):
		return StagePermit
	}
	return pl.slotLack()
}

func (pl *Pool) slotLack() Stage {
	if !pl.cfg.Balanced && pl.idlePunched.len > 0 && pl.holdsPunched() {
		return StagePunchedHold
	}
	return StageSlot
}

func (c *Conn) stage() Stage {
	switch {
	case c.state == stateReserving:
		return StageSlot
	case c.state == stateHandshaking:
		return StageHandshake
	case c.punched:
		return StagePunch
	}
	return StageConnect
}

// tryStage returns the stage of p's try c, or of p if the try has no connection.
func (pl *Pool) tryStage(p *peer, c *Conn) Stage {
	if c != nil {
		return c.stage()
	}
	return pl.concrete(p.stage)
}

// stageOf looks no further along the queue than the peer has dials.
func (pl *Pool) stageOf(w *Waiter) Stage {
	p := w.peer
	if w.Adoption {
		if w.place.list == &p.adopters {
			return StagePeerLimit
		}
		return pl.slotLack()
	}
	var ahead int32
	covered := p.inHandshake + p.inConnect + p.inReserve
	for n := w.place.prev; n != nil && ahead < covered; n = n.prev {
		ahead++
	}
	switch {
	case ahead < p.inHandshake:
		return StageHandshake
	case ahead < p.inHandshake+p.inConnect:
		return p.connectStage
	case ahead < covered:
		return StageSlot
	}
	return pl.concrete(p.stage)
}

// slowestStage says where w, about to get c, spent most of its wait. t is the
// try that has just made c, or nil if c was released.
func (pl *Pool) slowestStage(w *Waiter, c *Conn, t *try) Stage {
	if t != nil && c.contact != nil {
		return pl.longestOfTry(w, c, t, stateHandshaking).stage
	}
	p := w.peer
	if d := p.dials.first(); d != nil {
		return pl.longestOfTry(w, d, d.try, d.state).stage
	}
	return longestSince(w.arrived, delay{pl.stageOf(w), p.stageSince, pl.now}, p.longest).stage
}
