// Package nextrequest decides how long a server's client keeps its slot after a response.
//
// A client that is closed just as it sends its next request loses that request, so it
// should be waited for. But many clients never send another, and waiting for those slows
// the accepts. After a first request nothing tells the two apart, so that wait follows
// what recent clients did.
package nextrequest

import "time"

const (
	// The wait is roundTrips of the client's own, plus a learnt part between these bounds.
	// The longer covers a client on a busy machine. The shorter lets a slot take 200
	// clients a second.
	longest, shortest = 250 * time.Millisecond, 5 * time.Millisecond
	roundTrips        = 2
	// memory is how long a shortened wait lasts once no wait has been wasted.
	memory = time.Second
)

// A Client is what is known of one connection.
type Client struct {
	requests uint8
	// resumed says that the server has taken the connection back since it was parked.
	resumed bool
}

// Waits holds what has been learnt of clients that have made one request. One that has
// come back before is likely to again, and always gets the longest wait.
type Waits struct {
	// shortened counts only before until.
	shortened, until time.Duration
}

func (w *Waits) afterFirst(now time.Duration) time.Duration {
	if now >= w.until {
		return longest
	}
	return w.shortened
}

// For returns how long to wait for c's next request, or 0 if it has yet to make one.
func (w *Waits) For(c *Client, roundTrip, now time.Duration) time.Duration {
	network := roundTrips * roundTrip
	switch c.requests {
	case 0:
		return 0
	case 1:
		return network + w.afterFirst(now)
	}
	return network + longest
}

// Resume records that the server has taken c back, for a request or to close it.
func (c *Client) Resume() { c.resumed = true }

// Park records that the server waits for c. After a Resume, that means it has had a request.
func (w *Waits) Park(c *Client) {
	if !c.resumed {
		return
	}
	if c.requests == 1 {
		w.shortened = min(2*w.shortened, longest)
	}
	c.requests, c.resumed = min(c.requests+1, 2), false
}

// Wasted records that a wait for c ran out while an arrival needed its slot.
func (w *Waits) Wasted(c *Client, now time.Duration) {
	if c.requests == 1 {
		w.shortened, w.until = max(w.afterFirst(now)*3/4, shortest), now+memory
	}
}
