package libp2ppool

import "sync/atomic"

// An exchange follows the messages on a DHT stream, to know exactly when an answer is owed.
// Each has its length in front, as a varint. So do multistream's two, which are answered too.
type exchange struct {
	asked, answered framer
	// begun counts the asker's messages, and owed those whose whole answer has yet to pass.
	begun, owed atomic.Int64
}

const (
	negotiationMessages = 2
	// addProvider starts the one message that gets no answer: in protobuf, field 1 is 2.
	addProvider = 0x0802
)

// unused reports whether the stream has yet to carry the request that it was opened for.
func (e *exchange) unused() bool { return e.begun.Load() <= negotiationMessages }

func (e *exchange) note(p []byte, fromAsker bool) {
	for ended := false; len(p) > 0; {
		if !fromAsker {
			if p, _, ended = e.answered.take(p); ended {
				e.owed.Add(-1)
			}
			continue
		}
		if e.asked == (framer{}) {
			e.owed.Add(1)
			e.begun.Add(1)
		}
		var start uint16
		if p, start, ended = e.asked.take(p); ended && start == addProvider {
			e.owed.Add(-1)
		}
	}
}

// A framer finds where messages end. Between two it is zero.
type framer struct {
	length, passed uint64
	shift          uint
	inBody         bool
	start          uint16
}

// take consumes some of p. If that ends a message, it returns the message's first two bytes.
func (f *framer) take(p []byte) (rest []byte, start uint16, ended bool) {
	n := uint64(1)
	switch {
	case !f.inBody:
		f.length |= uint64(p[0]&0x7f) << f.shift
		f.shift, f.inBody = f.shift+7, p[0] < 0x80
	case f.passed < 2:
		f.start = f.start<<8 | uint16(p[0])
		f.passed++
	default:
		n = min(uint64(len(p)), f.length-f.passed)
		f.passed += n
	}
	if ended = f.inBody && f.passed == f.length; ended {
		start, *f = f.start, framer{}
	}
	return p[n:], start, ended
}
