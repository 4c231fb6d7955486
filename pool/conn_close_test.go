package pool

import (
	"fmt"
	"testing"
	"time"
)

// evictWatched has b evict the only connection, to a, whose half-close takes 100 ms.
func evictWatched(t *testing.T) (*scene, *Conn) {
	s := newScene(t, slots(1))
	s.host("a").watched, s.host("a").flushTakes = true, 100*ms
	a := s.lease("a")
	a.release()
	s.start()
	s.ask("b")
	return s, a.Conn
}

// receive has data arrive on c, and holds its lease for the given time.
func (s *scene) receive(c *Conn, hold time.Duration) {
	s.Readable(c)
	if s.Deliver(1); c.leases > 0 {
		s.run(hold)
		s.Release(c, nil)
	}
	s.settle()
}

const closeVerbs = "goodbye deliver flush cut connect"

func TestGoodbyeDeliversUntilTheOtherEndHangsUp(t *testing.T) {
	s, a := evictWatched(t)
	s.run(80 * ms)
	s.receive(a, 10*ms)
	s.Readable(a)
	s.Spoil(a, ReasonHungUp, nil)
	s.run(2 * sec) // the application's channel is full
	s.Deliver(1)
	s.run(10 * ms)
	s.Release(a, nil)
	s.expect(closeVerbs, "0s goodbye a#1", "80ms deliver a#1", "2.09s deliver a#1", "2.1s flush a#1", "2.1s connect b#2")
}

func TestUnansweredGoodbyeEndsAfterAQuietSecond(t *testing.T) {
	s, _ := evictWatched(t)
	s.run(never)
	s.expect(closeVerbs, "0s goodbye a#1", "1.1s flush a#1", "1.1s connect b#2")
}

func TestGoodbyeEndsWhenItsFlushStalls(t *testing.T) {
	s, a := evictWatched(t)
	s.run(50 * ms)
	s.Flushed(a, false)
	s.expect(closeVerbs, "0s goodbye a#1", "50ms flush a#1", "50ms connect b#2")
}

func TestGoodbyeEndsThoughThePeerKeepsSending(t *testing.T) {
	s, a := evictWatched(t)
	for range 20 {
		s.run(500 * ms)
		s.receive(a, 0)
	}
	s.expect("flush connect", "5.1s flush a#1", "5.1s connect b#2")
}

func TestInterruptAndStopEndAGoodbyeUnderItsLease(t *testing.T) {
	for _, end := range []func(*scene){func(s *scene) { s.Clear("a", false, true) }, (*scene).Stop} {
		s, a := evictWatched(t)
		s.Readable(a)
		s.Deliver(1)
		end(s)
		s.expect("cut", "0s cut a#1")
	}
}

func TestHowAWatchedConnectionCloses(t *testing.T) {
	for name, test := range map[string]struct {
		during func(*scene, *Conn)
		want   string
	}{
		"clear":   {func(s *scene, _ *Conn) { s.Clear("a", false, false) }, "goodbye"},
		"drain":   {func(s *scene, _ *Conn) { s.Drain() }, "goodbye"},
		"hang-up": {func(s *scene, c *Conn) { s.Spoil(c, ReasonHungUp, nil) }, "flush"},
		"stop":    {func(s *scene, _ *Conn) { s.Stop() }, "cut"},
		"clear, then a discard": {func(s *scene, c *Conn) {
			s.Clear("a", false, false)
			s.Spoil(c, ReasonDiscarded, nil)
		}, "cut"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			s.host("a").watched = true
			a := s.lease("a")
			s.start()
			test.during(s, a.Conn)
			a.release()
			s.expect(closeVerbs, "0s "+test.want+" a#1")
		})
	}
}

// slowPool is full of idle connections that each take that long to flush.
func slowPool(t *testing.T, flushTakes time.Duration) *scene {
	s := newScene(t, slots(20))
	for i := range 20 {
		s.host(fmt.Sprint("slow", i)).flushTakes = flushTakes
		s.use(fmt.Sprint("slow", i))
	}
	s.start()
	return s
}

func TestDialWaitsForAVictimThatIsFlushing(t *testing.T) {
	s := slowPool(t, 2*sec)
	s.lease("new")
	s.expect("close connect", "0s close slow0#1 evicted", "2s connect new#21")
}

func TestVerySlowVictimsAreFewAndTheFirstToCloseServes(t *testing.T) {
	s := slowPool(t, 20*sec)
	s.lease("new")
	s.expect("flush connect", "0s flush slow0#1", "3s flush slow1#2", "6s flush slow2#3", "12s flush slow3#4", "20s connect new#21")
}

func TestVictimsOfSeveralArrivalsCloseSideBySide(t *testing.T) {
	for name, limit := range map[string]func(*Config){"the cap": slots(4), "max_inbound": func(c *Config) { c.MaxInbound = 4 }} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, limit)
			for _, peer := range []string{"a", "b", "c", "d"} {
				s.host(peer).watched = true
				s.arrive(peer)
			}
			s.run(time.Minute)
			s.start()
			s.arrive("x", "y", "z")
			s.run(never)
			s.expect("goodbye accept", "0s goodbye a#1", "0s goodbye b#2", "0s goodbye c#3", "1s accept x", "1s accept y", "1s accept z")
		})
	}
}

func TestWhetherADiscardedConnectionIsFlushed(t *testing.T) {
	for name, test := range map[string]struct {
		host           host
		sound, midCall bool
		then           Reason
		want           string
	}{
		"a healthy lease":          {sound: true, want: "flush"},
		"a failed write":           {want: "cut"},
		"a read that was cut off":  {sound: true, midCall: true, want: "flush"},
		"a session's read":         {host: host{session: true}, sound: true, midCall: true, want: "flush"},
		"a shared one's read":      {host: host{maxLeases: 2}, sound: true, midCall: true, want: "flush"},
		"an error after a discard": {sound: true, then: ReasonIOError, want: "cut"},
		"a watched connection":     {host: host{watched: true}, sound: true, want: "flush"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			h := s.host("a")
			h.session, h.maxLeases, h.watched = test.host.session, test.host.maxLeases, test.host.watched
			a := s.lease("a")
			s.start()
			if s.Discard(a.Conn, test.sound, test.midCall); test.then != ReasonNone {
				s.Spoil(a.Conn, test.then, errRefused)
			}
			a.release()
			s.expect(closeVerbs, "0s "+test.want+" a#1")
		})
	}
}

func TestAClosedSocketEndsASessionOnlyAfterItsLease(t *testing.T) {
	for session, want := range map[bool]string{false: "0s", true: "1s"} {
		s := newScene(t)
		s.host("a").session = session
		a := s.lease("a")
		s.start()
		s.Spoil(a.Conn, ReasonSocketClosed, nil)
		s.run(sec)
		a.release()
		s.expect("close", want+" close a#1 socket_closed")
	}
}
