package pool

import (
	"testing"
	"time"
)

// serve plays a server. Each client that arrives sends the given number of requests, gap
// apart, and then stays silent. It returns the counts of requests answered and lost.
func (s *scene) serve(requests int, gap, roundTrip time.Duration) (answered, lost *int) {
	answered, lost = new(int), new(int)
	s.answerReclaims("")
	s.host("client").client = true
	record, leases := s.observe, map[*Conn]*Lease{}
	s.observe = func(a Action) {
		if record(a); a.Op == OpClose {
			// As the driver does when the server closes its end.
			s.Unpark(a.Conn, leases[a.Conn])
		}
		if a.Op != OpDeliver {
			return
		}
		leases[a.Conn] = a.Lease
		var request func(left int)
		request = func(left int) {
			if a.Conn.state != stateLeased {
				*lost++
				return
			}
			s.Unpark(a.Conn, a.Lease)
			*answered++
			if s.Park(a.Conn, a.Lease); left > 1 {
				s.after(gap, func() { request(left - 1) })
			}
		}
		a.Conn.SetRoundTrip(roundTrip)
		s.Park(a.Conn, a.Lease)
		s.after(ms, func() { request(requests) })
	}
	return answered, lost
}

func (s *scene) clientsArrive(n int) {
	for range n {
		s.arrive("client")
	}
}

func TestAClientIsNotClosedBetweenItsRequests(t *testing.T) {
	for _, roundTrip := range []time.Duration{0, 20 * ms, 400 * ms} {
		s := newScene(t, maxInbound(10))
		answered, lost := s.serve(5, roundTrip+30*ms, roundTrip)
		s.clientsArrive(60)
		s.run(time.Minute)
		equal(s, "requests lost", *lost, 0)
		equal(s, "requests answered", *answered, 300)
	}
}

func TestClientsThatLingerAreTakenByTheThousand(t *testing.T) {
	for _, slots := range []int{10, 100} {
		s := newScene(t, maxInbound(slots))
		answered, _ := s.serve(1, 0, 0)
		s.clientsArrive(2500)
		s.run(2 * sec)
		equal(s, "clients served in two seconds", *answered, 2500)
	}
}

func TestSlotsAreShortWhileClientsWaitOrAreEvicted(t *testing.T) {
	s := newScene(t, maxInbound(1))
	crowded := func() bool { return s.CrowdedUntil() > s.clock.Now }
	s.serve(1, 0, 0)
	s.clientsArrive(1)
	equal(s, "crowded at max_inbound", crowded(), false)
	s.clientsArrive(1)
	equal(s, "crowded while one waits", crowded(), true)
	s.run(500 * ms)
	equal(s, "crowded just after", crowded(), true)
	s.run(crowdedFor)
	equal(s, "crowded later", crowded(), false)
	s.clientsArrive(1)
	equal(s, "crowded after an eviction", crowded(), true)
}
