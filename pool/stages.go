package pool

import (
	"fmt"
	"slices"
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

// MarshalText returns the stage's name.
func (s Stage) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText sets s to the stage with that name.
func (s *Stage) UnmarshalText(name []byte) error {
	i := slices.Index(stageNames[:], string(name))
	if i < 0 {
		return fmt.Errorf("unknown stage %q", name)
	}
	*s = Stage(i)
	return nil
}

// concrete turns stageQueued into what the queue lacks.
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
	case !pl.dialling.hasSparePermits() && pl.hasRoom(false, pl.now): // late and displaced peers get only those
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

func (pl *Pool) stageOf(w *Waiter) Stage {
	p := w.peer
	if w.Adoption {
		if w.inList.list == &p.blockedAdoptions {
			return StagePeerLimit
		}
		return pl.slotLack()
	}
	covered := p.inHandshake + p.inConnect + p.inReserve
	ahead := p.aheadOf(w, covered)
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

// aheadOf counts the waiters that will be served before w, as far as enough. One
// that is too far back to count cheaply is taken for the last.
func (p *peer) aheadOf(w *Waiter, enough int32) (ahead int32) {
	last := int32(p.waiters.len - 1)
	if w.inLine.list == &p.late {
		return min(int32(p.timely.len), last)
	}
	for n := w.inLine.prev; n != nil && ahead < enough; n = n.prev {
		if ahead++; ahead == maxStageWalk {
			return last
		}
	}
	return ahead
}
