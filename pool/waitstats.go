package pool

import (
	"cmp"
	"time"
)

// This file tracks where waits go, for events and Stats. It changes no decision.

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

// takeLongestStage returns the stage that delayed this dial most, and resets its timing.
func (pl *Pool) takeLongestStage(p *peer) Stage {
	pl.closeStage(p)
	p.longest = delay{stage: cmp.Or(p.longest.stage, StageSlot)}
	return p.longest.stage
}

// noteLostTry passes on to the next dial the time that went on c, which will
// never be established.
func (pl *Pool) noteLostTry(c *Conn) {
	p := c.peer
	if w := p.waiters.first(); w != nil && c.dialled() {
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

// slowestStage says where w, about to get c, spent most of its wait. t is the
// try that has just made c, or nil if c was released.
func (pl *Pool) slowestStage(w *Waiter, c *Conn, t *try) Stage {
	if t != nil && c.dialled() {
		return pl.longestOfTry(w, c, t, stateHandshaking).stage
	}
	p := w.peer
	if d := p.dials.first(); d != nil {
		return pl.longestOfTry(w, d, d.try, d.state).stage
	}
	return longestSince(w.arrived, delay{pl.stageOf(w), p.stageSince, pl.now}, p.longest).stage
}
