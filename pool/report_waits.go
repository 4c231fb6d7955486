package pool

import (
	"cmp"
	"time"
)

// stageLog says where a peer's waiters are. The first of them each match a
// dial, furthest on first; the rest are behind, and blocked in stage.
type stageLog struct {
	stage, connectStage                       Stage
	inHandshake, inConnect, inReserve, behind int32
	since                                     time.Duration
	// longest is what has held up the next dial most.
	longest delay
}

type stagePart struct {
	stage   Stage
	waiters int32
}

// parts divides the waiters by stage, in the order in which they are served.
func (s *stageLog) parts() [4]stagePart {
	return [...]stagePart{{StageHandshake, s.inHandshake}, {s.connectStage, s.inConnect}, {StageSlot, s.inReserve}, {s.stage, s.behind}}
}

func (s *stageLog) forgetDelays() { s.longest = delay{} }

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

// countStages runs when p, whose next dial waits in the given stage, has been advanced.
func (r *report) countStages(p *peer, stage Stage) {
	s := &p.stages
	p.class.report.addStages(s, -1)
	if stage != s.stage {
		r.closeStage(p)
		s.stage = stage
	}
	left := p.waiters.Len()
	take := func(n int) int32 {
		n = min(n, left)
		left -= n
		return int32(n)
	}
	s.inHandshake = take(p.handshaking)
	s.inConnect = take(p.dials.Len() - p.handshaking - p.reserving)
	s.inReserve = take(p.reserving)
	s.behind = int32(left)
	if s.connectStage = StageConnect; p.punching() {
		s.connectStage = StagePunch
	}
	p.class.report.addStages(s, 1)
}

func (r *classReport) dropStages(s *stageLog) {
	r.addStages(s, -1)
	s.inHandshake, s.inConnect, s.inReserve, s.behind = 0, 0, 0, 0
}

func (r *classReport) addStages(s *stageLog, sign int) {
	for _, part := range s.parts() {
		r.byStage[part.stage] += sign * int(part.waiters)
	}
}

// countBehind is countStages for a peer that has no dial, and whose stage is unchanged.
func (r *classReport) countBehind(s *stageLog, waiters int) {
	r.byStage[s.stage] += waiters - int(s.behind)
	s.behind = int32(waiters)
}

func (r *report) closeStage(p *peer) {
	s := &p.stages
	if w := p.waiters.First(); w != nil && s.stage != StageNone {
		present := delay{s.stage, s.since, r.clock.Now}
		if s.stage == stageQueued {
			present.stage = p.class.report.lastLack
		}
		s.longest = longestSince(w.arrived(), s.longest, present)
	}
	s.since = r.clock.Now
}

// takeLongestStage returns the stage that delayed this dial most, and resets its timing.
func (r *report) takeLongestStage(p *peer) Stage {
	r.closeStage(p)
	p.stages.longest = delay{stage: cmp.Or(p.stages.longest.stage, StageSlot)}
	return p.stages.longest.stage
}

// noteLostTry passes on to the next dial the time that went on c, which will
// never be established.
func (r *report) noteLostTry(c *Conn) {
	s := &c.peer.stages
	if w := c.peer.waiters.First(); w != nil && c.dialled() {
		s.longest = longestSince(w.arrived(), s.longest, r.longestOfTry(w, c, c.try, c.state))
	}
}

// longestOfTry returns the longest part of w's wait for c, whose try t has got
// as far as the given state.
func (r *report) longestOfTry(w *Waiter, c *Conn, t *try, reached state) delay {
	now := r.clock.Now
	before, reserve := delay{t.blockedBy, w.arrived(), t.admitted}, delay{StageSlot, t.admitted, now}
	if reached == stateReserving {
		return longestSince(w.arrived(), reserve, before)
	}
	reserve.to = t.started
	connect, handshake := delay{StageConnect, t.started, now}, delay{}
	if c.contact.Punched {
		connect.stage = StagePunch
	}
	if reached == stateHandshaking {
		connect.to, handshake = t.connected, delay{StageHandshake, t.connected, now}
	}
	return longestSince(w.arrived(), connect, handshake, before, reserve)
}

// slowestStage says where w, about to get c, spent most of its wait. t is the
// try that has just made c, or nil if c was released.
func (pl *Pool) slowestStage(w *Waiter, c *Conn, t *try) Stage {
	if t != nil && c.dialled() {
		return pl.report.longestOfTry(w, c, t, stateHandshaking).stage
	}
	p := w.peer
	if d := p.dials.First(); d != nil {
		return pl.report.longestOfTry(w, d, d.try, d.state).stage
	}
	return longestSince(w.arrived(), delay{pl.stageOf(w), p.stages.since, pl.clock.Now}, p.stages.longest).stage
}
