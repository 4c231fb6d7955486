package loop

import (
	"reflect"
	"time"
)

// A delivery is one turn of a courier: the goroutine that waits on Reply channels which had
// no room, since the reactor must not. See reactor_replies.go.
type delivery struct {
	// cases has a send for each channel, and after those what ends the wait.
	cases []reflect.SelectCase
	sends int
}

// lastCall is how long a stopping loop waits for a reader to take its next Result.
const lastCall = 100 * time.Millisecond

func (d *delivery) send(reply chan<- Result, result Result) {
	d.cases = append(d.cases, reflect.SelectCase{Dir: reflect.SelectSend, Chan: reflect.ValueOf(reply), Send: reflect.ValueOf(result)})
	d.sends++
}

func (d *delivery) orUntil(signal <-chan struct{}) {
	d.cases = append(d.cases, reflect.SelectCase{Dir: reflect.SelectRecv, Chan: reflect.ValueOf(signal)})
}

// wait returns the number of the send that has happened, or -1. The caller may have closed a channel.
func (d *delivery) wait() (sent int) {
	sent = -1
	defer func() { _ = recover() }()
	if chosen, _, _ := reflect.Select(d.cases); chosen < d.sends {
		sent = chosen
	}
	return sent
}

// offerResult sends result if reply has room.
func offerResult(reply chan<- Result, result Result) (sent, closed bool) {
	defer func() { closed = recover() != nil }()
	select {
	case reply <- result:
		return true, false
	default:
		return false, false
	}
}
