package sock

import "time"

const (
	// A handshake that has been given up waits ackWait for its half-close to be acknowledged. It
	// has until lastAnswer to use what it has received, if that is unread or no older than freshAnswer.
	ackWait, lastAnswer, freshAnswer = 900 * time.Millisecond, 3 * time.Second, time.Second
	answerPoll                       = 5 * time.Millisecond
)

// EndHandshake half-closes s, whose handshake is running, and returns when that is done or
// has nothing to go on with. Either the other end sees the half-close before it finishes, and
// writes nothing, or its last message is here before the acknowledgement.
func (s *Socket) EndHandshake(done <-chan struct{}) {
	s.BeginGoodbye()
	if s.Shutdown() != nil || !s.Spoken() {
		return
	}
	for began := time.Now(); time.Since(began) < lastAnswer; {
		awaitsAck := time.Since(began) < ackWait && s.NeedsFlush()
		if !awaitsAck && !s.HasUnread() && !s.ReceivedWithin(freshAnswer) {
			return
		}
		select {
		case <-done:
			return
		case <-time.After(answerPoll):
		}
	}
}
