package pool

import (
	"fmt"
	"slices"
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
	StageClassLimit
	StageClassShare
	StagePeerShare
	StageInterval
	// stageQueued is a place in the dial queue. What that lacks is the same for
	// the whole queue, so it is worked out only when somebody asks.
	stageQueued
)

var stageNames = [...]string{
	"none", "slot", "punched_hold", "peer_limit", "permit", "resolve", "lookup",
	"connect", "punch", "handshake", "backoff", "class_limit", "class_share", "peer_share", "interval",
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

// concrete turns stageQueued into what the queue of k lacks.
func (pl *Pool) concrete(s Stage, k *class) Stage {
	if s == stageQueued {
		return pl.lack(k)
	}
	return s
}

// lack says what keeps the dial queue of k waiting.
func (pl *Pool) lack(k *class) Stage {
	switch {
	case pl.exhaustion.active():
		return StageBackoff
	case k.atMax() && k.idle.Direct() == 0:
		return StageClassLimit
	case k.full():
		return StageClassShare
	case !(k.dials.hasPermit() && k.dials.hasSparePermits()) && pl.hasRoom(k.claim(false, pl.clock.Now)):
		return StagePermit // late and displaced peers get only spare ones
	}
	return pl.victims.lack()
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

func (pl *Pool) stageOf(w *Waiter) Stage {
	p := w.peer
	if w.Adoption {
		if w.inList.In(&p.adoptions.blocked) {
			return StagePeerLimit
		}
		return pl.victims.lack()
	}
	s := &p.stages
	if dials := s.inHandshake + s.inConnect + s.inReserve; dials > 0 {
		ahead := int32(p.lineup.Ahead(&w.place, int(dials)))
		for _, part := range s.parts() {
			if ahead -= part.waiters; ahead < 0 {
				return pl.concrete(part.stage, p.class)
			}
		}
	}
	return pl.concrete(s.stage, p.class)
}

// explainTimeout says in f whether w, which is still queued, timed out because
// more was asked of the pool than its limits allow.
func (pl *Pool) explainTimeout(w *Waiter, f *Failure) {
	p := w.peer
	switch f.Stage {
	case StageSlot, StagePunchedHold, StageClassLimit, StageClassShare:
		f.Overloaded = p.series.displacedAt == 0
	case StagePeerShare:
		f.Overloaded = !p.holder.Stuck() // or else it is the peer that is in trouble
	case StageBackoff, StageInterval:
	default:
		queued := p.gate != nil && p.series.displacedAt == 0 && f.Stage == pl.concrete(p.stages.stage, p.class)
		allLeased := f.Stage == StagePeerLimit && p.count.established > 0
		othersServed := p.lineup.Late() > 0 && p.history.lastLeased > w.arrived()
		f.Overloaded = queued || allLeased || othersServed || p.dialledLate(w.arrived()+f.Waited/2)
	}
	if c := p.class.leases.oldest(); f.Overloaded && c != nil && c.peer != p && !c.peer.anonymous && 2*c.peer.count.established > p.class.limit() {
		f.Hog = c.peer.name
	}
}

// dialledLate reports whether the pool's limits kept p from dialling until after the given time.
func (p *peer) dialledLate(after time.Duration) bool {
	c := p.dials.First()
	return c != nil && p.series.lost+p.series.failures == 0 && c.try.admitted > after && c.try.blockedBy.isCapacity()
}

func (s Stage) isCapacity() bool {
	return s >= StageSlot && s <= StagePermit || s >= StageClassLimit && s <= StagePeerShare
}
