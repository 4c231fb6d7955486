package pool

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"
)

// A service takes requests from clients. Each opens a transaction, and calls a webhook within it.
type service struct {
	*rig
	rng                *rand.Rand
	tenants            int
	statement, webhook time.Duration
	done               int
}

func (s *service) checkOut(peer, class string, then func(release func())) {
	contact := s.host(peer).contact()
	contact.Class = class
	if known := s.ContactOf(peer); known != nil {
		contact = known
	}
	s.host(peer).addrs[0].takes = min(s.statement, s.webhook) / 20
	s.Checkout(&Waiter{Peer: peer, Contact: contact, Data: func(a Action) {
		then(func() { s.Release(a.Conn, a.Lease) })
	}})
}

func (s *service) connect() {
	s.backlog = append(s.backlog, "client")
	s.SetArrivals(len(s.backlog))
}

// serve answers one request. Its client then connects again.
func (s *service) serve(client Action) {
	vary := func(d time.Duration) time.Duration { return d*3/4 + time.Duration(s.rng.Int64N(int64(d/2))) }
	s.checkOut(fmt.Sprint("tenant", s.rng.IntN(s.tenants)), "sql", func(commit func()) {
		s.after(vary(s.statement), func() {
			s.checkOut("hook", "http", func(hangUp func()) {
				s.after(vary(s.webhook), func() {
					hangUp()
					commit()
					s.Release(client.Conn, client.Lease)
					s.done++
					s.connect()
				})
			})
		})
	})
}

// bestSplit returns the clients, and the requests a second, of the best three separate pools.
func bestSplit(slots int, statement, webhook time.Duration) (clients int, rate float64) {
	for n := 1; 2*n < slots; n++ {
		if r := min(float64(n)/(statement+webhook).Seconds(), float64(slots-2*n)/webhook.Seconds()); r > rate {
			clients, rate = n, r
		}
	}
	return clients, rate
}

func TestNestedRequestsDoMostOfWhatTheBestFixedSplitWould(t *testing.T) {
	for _, limit := range []int{3, 4, 7, 9, 12, 40, 200, 1000, 10_000} {
		for seed := range uint64(max(seedCount()*40/max(limit, 40), 1)) {
			if limit > 1000 && seedCount() == 1 {
				continue
			}
			t.Run(fmt.Sprint(limit, "/", seed), func(t *testing.T) {
				t.Parallel()
				cfg, rng := wideGates(), rand.New(rand.NewPCG(seed, uint64(limit)))
				cfg.MaxConnections, cfg.MaxConnectingTotal, cfg.MaxInbound = limit, (limit+1)/2, (limit+1)/2
				cfg.MaxConnecting, cfg.DerivedInbound = 0, true
				s := &service{rig: newRig(cfg, DetailNone), rng: rng, tenants: int(logUniform(rng, 1, 100))}
				s.statement, s.webhook = time.Duration(logUniform(rng, 5, 500))*ms, time.Duration(logUniform(rng, 5, 500))*ms
				for _, class := range []string{InboundClass, "sql", "http"} {
					s.DeclareClass(class)
				}
				s.host("client").client = true
				s.observe = func(a Action) {
					if a.Op == OpDeliver {
						s.serve(a)
					}
				}
				clients, best := bestSplit(limit, s.statement, s.webhook)
				for range clients * []int{2, 10}[seed%2] {
					s.connect()
				}
				cycle := s.statement + s.webhook
				s.run(8 * cycle)
				s.done = 0
				counted := time.Duration(max(12, 600/limit)) * cycle // a tiny pool finishes few requests in each
				s.run(counted)
				share, report := float64(s.done)/counted.Seconds()/best, t.Logf
				if share < 0.75 {
					report = t.Errorf
				}
				report("%d tenants, statement %v, webhook %v: %.0f%% of the best split, with %+v", s.tenants, s.statement, s.webhook, 100*share, s.ClassStats())
			})
		}
	}
}
