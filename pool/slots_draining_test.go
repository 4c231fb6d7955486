package pool

import (
	"fmt"
	"testing"
	"time"
)

// keepCalling makes a call of 10 ms to peer every 5 ms, and records the longest wait.
func (s *scene) keepCalling(peer string, longest *time.Duration) {
	s.Checkout(&Waiter{Peer: peer, Data: func(a Action) {
		if a.Failure != nil {
			s.t.Fatalf("a checkout of %s failed: %+v", peer, a.Failure)
		}
		*longest = max(*longest, a.Waited)
		s.after(10*ms, func() { s.Release(a.Conn, a.Lease) })
	}})
	s.settle()
	s.after(5*ms, func() { s.keepCalling(peer, longest) })
}

func TestConnectionWithAStreamIsNotAskedToDrain(t *testing.T) {
	s := newScene(t, slots(8))
	var longest time.Duration
	var streams []*call
	for i := range 8 {
		peer := fmt.Sprint("backend", i)
		s.host(peer).maxLeases = 100
		streams = append(streams, s.lease(peer))
		s.keepCalling(peer, &longest)
	}
	s.run(sec)
	s.askWithin("ninth", 3*sec).failsWith(ErrTimeout)
	s.run(sec)
	equal(s, "the longest wait of a back end with a stream", longest, 0)

	// Without its stream, a connection that is never idle gives way after all.
	ninth := s.askWithin("ninth", 3*sec)
	s.run(sec)
	streams[0].release()
	s.start()
	ninth.granted()
	between(s, "the wait after the stream's end", s.clock.Now-s.origin, 10*ms, 100*ms)
}

// drainBehindAStream has a's only connection begin to drain for b, just after a stream has started on it.
func drainBehindAStream(t *testing.T, patience time.Duration) (s *scene, stream *call) {
	s = newScene(t, slots(1))
	s.host("a").maxLeases = 100
	first, second := s.lease("a"), s.lease("a")
	s.run(sec)
	s.askWithin("b", patience)
	s.run(100 * ms)
	first.release()
	stream = s.lease("a")
	second.release()
	if !stream.Conn.draining() {
		t.Fatal("the connection does not drain")
	}
	s.start()
	return s, stream
}

func TestDrainingConnectionServesAgainWhenTheClaimGoes(t *testing.T) {
	s, stream := drainBehindAStream(t, 300*ms)
	equal(s, "the connection", s.askWithin("a", 10*sec).granted().Conn, stream.Conn)
	between(s, "the wait", s.clock.Now-s.origin, 200*ms, 200*ms+drainCheckPeriod)
}

func TestDrainThatTakesTooLongIsGivenUp(t *testing.T) {
	s, stream := drainBehindAStream(t, time.Minute)
	equal(s, "the connection", s.askWithin("a", 10*sec).granted().Conn, stream.Conn)
	between(s, "the wait", s.clock.Now-s.origin, minLongLease, 3*sec)
}

func TestConnectionThatBreaksWhileDrainingNeverServesAgain(t *testing.T) {
	s, stream := drainBehindAStream(t, 300*ms)
	s.Spoil(stream.Conn, ReasonIOError, nil)
	s.askWithin("a", 10*sec).failsWith(ErrTimeout)
}
