package descriptors

import (
	"slices"
	"sync/atomic"
	"time"
)

const (
	lookEvery = time.Millisecond
	// lookAhead is how many unused numbers in a row end a look.
	lookAhead = 8
)

// A Meter finds the most descriptors that were open at once.
//
// The kernel always hands out the lowest free number, so a new descriptor
// numbered n proves that n+1 were open. The proof lasts as long as that
// descriptor does. An excess of a microsecond therefore shows for a connection's
// whole life, where counting now and then would miss it. What does escape is
// a descriptor that is opened and closed between two looks.
type Meter struct {
	// inherited holds, in order, the numbers that were open at the start.
	inherited     []int
	peak          atomic.Int64
	stop, stopped chan struct{}
}

// StartMeter watches until [Meter.Stop]. What is open now must stay open.
func StartMeter() *Meter {
	m := &Meter{inherited: matching(isOpen), stop: make(chan struct{}), stopped: make(chan struct{})}
	m.peak.Store(int64(len(m.inherited)))
	go m.watch()
	return m
}

func (m *Meter) watch() {
	defer close(m.stopped)
	ticker := time.NewTicker(lookEvery)
	defer ticker.Stop()
	for unused := 0; ; {
		select {
		case <-ticker.C:
			unused = m.look(unused)
		case <-m.stop:
			m.look(unused)
			return
		}
	}
}

// look takes and returns the number above the highest new descriptor yet seen.
func (m *Meter) look(unused int) int {
	for fd, misses := unused, 0; misses < lookAhead; fd++ {
		switch _, inherited := slices.BinarySearch(m.inherited, fd); {
		case inherited:
		case isOpen(fd):
			unused, misses = fd+1, 0
		default:
			misses++
		}
	}
	below, _ := slices.BinarySearch(m.inherited, unused)
	m.peak.Store(int64(unused + len(m.inherited) - below))
	return unused
}

// Before returns how many descriptors were open at the start.
func (m *Meter) Before() int { return len(m.inherited) }

// Peak returns the peak so far. Any goroutine may call it.
func (m *Meter) Peak() int { return int(m.peak.Load()) }

// Stop takes a last look and returns the peak.
func (m *Meter) Stop() int {
	close(m.stop)
	<-m.stopped
	return m.Peak()
}
