package pool

import (
	"testing"
	"time"
)

// pauseFor plays the driver of the given connections, whose readers have stopped.
func (s *scene) pauseFor(d time.Duration, conns ...*Conn) {
	for range d / sec {
		s.run(sec)
		for _, c := range conns {
			s.FlushPaused(c, true)
		}
		s.settle()
	}
}

func (s *scene) oldest(n int) (conns []*Conn) {
	for c := range s.conns.all.All() {
		conns = append(conns, c)
	}
	return conns[:n]
}

func TestPausedVictimKeepsItsSlotAndItsHeirEvictsAnother(t *testing.T) {
	s := newScene(t, slots(4))
	s.host("slow").flushTakes = time.Hour
	for _, peer := range []string{"slow", "b", "c", "d"} {
		s.use(peer)
	}
	s.start()
	s.ask("new")
	s.pauseFor(time.Minute, s.oldest(1)...)
	s.expect("flush connect abandon", "0s flush slow#1", "1s flush b#2", "1s connect new#5")
}

func TestOldestPauseIsAbandonedBeyondAQuarterOfTheSlots(t *testing.T) {
	s := slowPool(t, time.Hour)
	slow := s.oldest(7)
	for _, c := range slow {
		s.Clear(c.Peer(), false, false)
	}
	s.pauseFor(10*sec, slow[:5]...)
	s.expect("abandon")
	s.FlushPaused(slow[0], false) // its reader has come back
	s.pauseFor(10*sec, slow[1:]...)
	s.expect("abandon", "11s abandon slow1#2")
}

func TestPoolTooSmallForAPauseStillOutwaitsAShortOne(t *testing.T) {
	s := newScene(t, slots(1))
	s.host("slow").flushTakes = time.Hour
	s.use("slow")
	s.start()
	s.ask("new")
	s.pauseFor(5*sec, s.oldest(1)...)
	s.expect("abandon", "3s abandon slow#1")
}
