package loop

import (
	"slices"
	"time"
)

const (
	// surveyRows bounds one step of a survey, which copies that many peers and connections.
	surveyRows = 512

	samplePeriod = 5 * time.Second
	historySpan  = 5 * time.Minute
)

// surveys is the reactor's side of snapshots.
type surveys struct {
	history    []Sample
	nextSample time.Duration
	leakAfter  time.Duration
}

// sample runs before the first work of a period, so the counters still stand as they
// did at its start. That needs no timer, and an idle loop sleeps on.
func (r *reactor) sample() {
	start := r.now.Truncate(samplePeriod)
	r.nextSample = start + samplePeriod
	oldest := r.origin.Add(start - historySpan)
	r.history = slices.DeleteFunc(r.history, func(s Sample) bool { return s.Time.Before(oldest) })
	r.history = append(r.history, Sample{Time: r.origin.Add(start), Stats: r.stats()})
}

// startSurvey is where every snapshot starts.
func (r *reactor) startSurvey(s *survey) {
	r.recallAll()
	s.start = Sample{Time: r.origin.Add(r.now), Stats: r.stats()}
	s.history, s.leakAfter = slices.Clone(r.history), r.leakAfter
	s.walk = r.pool.StartWalk()
}

func (s *survey) handle(r *reactor) {
	if r.stopped {
		s.err = ErrClosed
	} else {
		if s.walk == nil {
			r.startSurvey(s)
		}
		if s.done = r.copyRows(s); s.done {
			r.pool.EndWalk(s.walk)
		}
	}
	s.answered <- struct{}{}
}

func (s *surveyEnd) handle(r *reactor) { r.pool.EndWalk(s.walk) }

func (r *reactor) copyRows(s *survey) (done bool) {
	s.peers, s.conns = s.peers[:0], s.conns[:0]
	for range surveyRows {
		if view, ok := r.pool.NextConn(s.walk); ok {
			row := connRow{ConnView: view}
			if c, _ := view.Conn.Data.(*connection); c != nil && c.socket != nil {
				if row.wire = c.socket; c.socket.Adopted() {
					row.wire = c.wire
				}
			}
			if view.Slots > 0 {
				s.conns = append(s.conns, row)
			}
		} else if view, ok := r.pool.NextPeer(s.walk); ok {
			row := peerRow{PeerView: view, firstConn: len(s.conns)}
			if view.Contact != nil {
				row.addrs = routeOf(view.Contact).contact.Addrs
			}
			s.peers = append(s.peers, row)
		} else {
			return true
		}
	}
	return false
}
