package pool

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
)

// A scene is a rig that keeps a transcript, with lines such as
// "10ms close a#1 evicted": the time, a verb, the peer and its connection's ID.
type scene struct {
	*rig
	t          *testing.T
	transcript []line
	origin     time.Duration
}

type line struct {
	at         time.Duration
	verb, rest string
}

func newScene(t *testing.T, changes ...func(*Config)) *scene {
	cfg := defaults()
	for _, change := range changes {
		change(&cfg)
	}
	s := &scene{rig: newRig(cfg, DetailLifecycle), t: t}
	s.observe = s.record
	return s
}

func slots(n int) func(*Config)    { return func(c *Config) { c.MaxConnections = n } }
func maxDials(n int) func(*Config) { return func(c *Config) { c.MaxConnectingTotal = n } }
func perPeer(n int) func(*Config)  { return func(c *Config) { c.MaxPerPeer = n } }
func balanced(c *Config)           { c.Balanced = true }

func (s *scene) reconfigure(change func(*Config)) {
	cfg := s.cfg
	change(&cfg)
	s.Reconfigure(cfg)
	s.settle()
}

var verbs = map[Op]string{
	OpGrant: "grant", OpRecall: "recall", OpAdopt: "adopt", OpDeliver: "deliver", OpResolve: "resolve", OpLookup: "lookup",
	OpCancel: "cancel", OpConnect: "connect", OpDisconnect: "disconnect", OpPunch: "punch", OpKeepAlive: "keepalive",
	OpGoodbye: "goodbye", OpAbandonFlush: "abandon",
}

func (s *scene) record(a Action) {
	note := func(verb, format string, args ...any) {
		s.transcript = append(s.transcript, line{s.clock.Now - s.origin, verb, fmt.Sprintf(format, args...)})
	}
	switch verb, e := verbs[a.Op], a.Event; {
	case a.Op == OpFail:
		note("fail", "%s in %v: %v", a.Failure.Peer, a.Failure.Stage, a.Failure.Cause)
	case a.Op == OpClose && a.Gentle:
		note("flush", "%s#%d", a.Conn.Peer(), a.Conn.ID())
	case a.Op == OpClose:
		note("cut", "%s#%d", a.Conn.Peer(), a.Conn.ID())
	case a.Op == OpAccept:
		note("accept", "%s", s.backlog[0])
	case e != nil && e.Type == EventConnClosed:
		note("close", "%s#%d %v", e.Peer, e.ConnID, e.Reason)
	case e != nil && e.Type == EventLeak:
		note("leak", "%s#%d", e.Peer, e.ConnID)
	case verb == "":
	case a.Job != nil:
		note(verb, "%s", cmp.Or(a.Job.Host, a.Job.Peer))
	case a.Conn.Contact() != nil && len(a.Conn.Contact().Endpoints) > 1 && (a.Op == OpConnect || a.Op == OpDisconnect):
		note(verb, "%s#%d address %d", a.Conn.Peer(), a.Conn.ID(), a.Addr)
	default:
		note(verb, "%s#%d", a.Conn.Peer(), a.Conn.ID())
	}
}

// start ends the set-up: it empties the transcript, whose times then count from now.
func (s *scene) start() {
	s.settle()
	s.transcript, s.origin = nil, s.clock.Now
}

func (s *scene) lines(verbs string) []line {
	s.settle()
	wanted := strings.Fields(verbs)
	return slices.DeleteFunc(slices.Clone(s.transcript), func(l line) bool { return !slices.Contains(wanted, l.verb) })
}

// expect checks all the transcript's lines that have one of the verbs.
func (s *scene) expect(verbs string, want ...string) {
	s.t.Helper()
	var got []string
	for _, l := range s.lines(verbs) {
		got = append(got, fmt.Sprint(l.at, " ", l.verb, " ", l.rest))
	}
	if !slices.Equal(got, want) {
		s.t.Fatalf("got:\n\t%s\nwant:\n\t%s", strings.Join(got, "\n\t"), strings.Join(want, "\n\t"))
	}
}

func equal[T comparable](s *scene, what string, got, want T) {
	s.t.Helper()
	if got != want {
		s.t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func between[T int | time.Duration](s *scene, what string, got, least, most T) {
	s.t.Helper()
	if got < least || got > most {
		s.t.Fatalf("%s: got %v, want from %v to %v", what, got, least, most)
	}
}

// A call is one checkout, and its answer once it has one.
type call struct {
	s      *scene
	waiter Waiter
	Action
}

func (s *scene) submit(w Waiter) *call {
	c := &call{s: s, waiter: w}
	c.waiter.Data = func(a Action) { c.Action = a }
	s.Checkout(&c.waiter)
	s.settle()
	return c
}

func (s *scene) ask(peer string) *call { return s.submit(Waiter{Peer: peer}) }

func (s *scene) askWithin(peer string, d time.Duration) *call {
	return s.submit(Waiter{Peer: peer, Deadline: s.clock.Now + d})
}

func (s *scene) askMany(peer string, n int) (calls []*call) {
	for range n {
		calls = append(calls, s.ask(peer))
	}
	return calls
}

// await runs until c is answered.
func (c *call) await() {
	c.s.t.Helper()
	for end := c.s.clock.Now + time.Hour; c.waiter.Waiting(); {
		if !c.s.step(end) {
			c.s.t.Fatalf("a checkout of %s has no answer, in stage %v", c.waiter.Peer, c.s.stageOf(&c.waiter))
		}
	}
}

func (c *call) granted() *call {
	c.s.t.Helper()
	if c.await(); c.Failure != nil {
		c.s.t.Fatalf("a checkout failed: %+v", c.Failure)
	}
	return c
}

func (c *call) failsWith(cause error) *Failure {
	c.s.t.Helper()
	if c.await(); c.Failure == nil || !errors.Is(c.Failure.Cause, cause) {
		c.s.t.Fatalf("a checkout of %s has failure %+v, want %q", c.waiter.Peer, c.Failure, cause)
	}
	return c.Failure
}

func (c *call) release() {
	c.s.Release(c.Conn, c.Lease)
	c.s.settle()
}

func (c *call) discard() {
	c.s.Spoil(c.Conn, ReasonDiscarded, nil)
	c.release()
}

func (s *scene) lease(peer string) *call {
	s.t.Helper()
	return s.ask(peer).granted()
}

// use leases and releases a connection to each peer in turn.
func (s *scene) use(peers ...string) {
	s.t.Helper()
	for _, peer := range peers {
		s.lease(peer).release()
	}
}

// adoptPunched adds an idle punched connection to each peer in turn.
func (s *scene) adoptPunched(peers ...string) {
	s.t.Helper()
	for _, peer := range peers {
		s.submit(Waiter{Peer: peer, Adoption: true, Punched: true}).granted()
	}
}

func (s *scene) arrive(peers ...string) {
	s.backlog = append(s.backlog, peers...)
	s.SetArrivals(len(s.backlog))
	s.settle()
}

// work checks out, holds and releases in a tight loop, for as long as again agrees.
func (s *scene) work(peer string, hold time.Duration, again func(*Conn) bool) {
	s.Checkout(&Waiter{Peer: peer, Data: func(a Action) {
		if a.Failure != nil {
			s.t.Fatalf("a checkout failed: %+v", a.Failure)
		}
		more := again(a.Conn)
		s.after(hold, func() {
			s.Release(a.Conn, a.Lease)
			if s.settle(); more {
				s.work(peer, hold, again)
			}
		})
	}})
	s.settle()
}

func always(*Conn) bool { return true }
