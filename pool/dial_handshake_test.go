package pool

import (
	"testing"
	"time"
)

// answerLooks has every handshake that is looked at report bytes, for the next d.
func (s *scene) answerLooks(d time.Duration) {
	until := s.clock.Now + d
	s.observe = func(a Action) {
		if s.record(a); a.Op == OpLook && s.clock.Now < until {
			s.Traffic(a.Conn)
		}
	}
}

// threats are the ways in which a stalled try of "a", in a pool of one slot, is cut short.
var threats = map[string]func(*scene){
	"a later waiter": func(s *scene) { s.ask("a"); s.run(100 * ms); s.ask("a") },
	"another peer":   func(s *scene) { s.ask("a"); s.ask("b") },
	"no waiter":      func(s *scene) { s.askWithin("a", 20*ms); s.ask("b") },
	"an arrival":     func(s *scene) { s.ask("a"); s.run(20 * ms); s.backlog = []string{"b"}; s.SetArrivals(1) },
}

func TestHandshakeThatReceivesBytesIsNotCutShort(t *testing.T) {
	for name, threaten := range threats {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, slots(1), perPeer(1))
			s.learn(10 * ms)
			s.answerLooks(time.Hour)
			s.host("a").handshake.takes = 6 * sec
			threaten(s)
			s.run(5900 * ms)
			s.expect("connect close", "0s connect a#2")
		})
	}
}

func TestAnsweredHandshakeDoesNotStandOffThoughDialsAreSlow(t *testing.T) {
	s := newScene(t, slots(1))
	s.learn(5 * sec)
	s.answerLooks(time.Hour)
	s.host("a").handshake.takes = 6 * sec
	threats["an arrival"](s)
	s.run(5900 * ms)
	s.expect("connect close", "0s connect a#2")
}

func TestHandshakeThatFallsSilentOrOnlyTricklesIsCutShort(t *testing.T) {
	for name, threaten := range threats {
		for bytesFor, protected := range map[time.Duration]time.Duration{100 * ms: answeredGrace, time.Hour: longestAnswered} {
			t.Run(name, func(t *testing.T) {
				s := newScene(t, slots(1), perPeer(1))
				s.learn(10 * ms)
				s.answerLooks(bytesFor)
				s.host("a").handshake = silent
				threaten(s)
				s.run(protected - 200*ms)
				s.expect("close")
				s.run(1400 * ms)
				equal(s, "it was closed", len(s.lines("close")) > 0, true)
			})
		}
	}
}

// The other end writes when it has read the first flight, half a round trip before its answer arrives.
func TestFarPeersFirstAnswerIsAwaited(t *testing.T) {
	s := newScene(t, perPeer(1))
	s.learn(10 * ms)
	s.host("a").addrs[0].takes, s.host("a").handshake.takes = 500*ms, 550*ms
	first := s.ask("a")
	s.run(100 * ms)
	s.ask("a")
	first.granted()
	s.expect("connect close grant", "0s connect a#2", "1.05s grant a#2")
}
