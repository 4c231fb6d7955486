package sock

import "time"

const (
	// handshakeGrace bounds EndHandshake.
	handshakeGrace = 3 * time.Second
	// A handshake may still be working on what it has received within freshAnswer.
	freshAnswer = time.Second
	answerPoll  = 5 * time.Millisecond
)

// EndHandshake half-closes s, whose handshake is running, and returns when that is done or
// has nothing to go on with. Either the other end sees the half-close before it finishes, and
// writes nothing, or its last message is here before the acknowledgement.
func (s *Socket) EndHandshake(done, stopping <-chan struct{}) {
	s.BeginGoodbye()
	if s.Shutdown() != nil || !s.Spoken() && !s.adopted {
		return
	}
	for began := time.Now(); time.Since(began) < handshakeGrace; {
		if !s.NeedsFlush() && !s.HasUnread() && !s.ReceivedWithin(freshAnswer) {
			return
		}
		select {
		case <-done:
			return
		case <-stopping:
			return
		case <-time.After(answerPoll):
		}
	}
}
