package pool

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"
)

// A program has several classes on one cap, with a healthy peer in each.
type program struct {
	*rig
	classes []string
	hold    time.Duration
	// done counts the finished calls of each class's healthy peer, and nested the requests that passed through two.
	done   map[string]int
	nested int
}

func (p *program) checkOut(class, peer string, timeout time.Duration, then func(Action)) {
	name := class + "/" + peer
	contact := p.ContactOf(name)
	if contact == nil {
		contact = p.host(name).contact()
		contact.Class = class
		p.host(name).addrs[0].takes = p.hold / 10
	}
	w := &Waiter{Peer: name, Contact: contact, Data: then}
	if timeout != never {
		w.Deadline = p.clock.Now + timeout
	}
	p.Checkout(w)
}

// pause returns the time between a caller's calls, in which its slot is there to be taken.
func (p *program) pause() time.Duration { return time.Duration(p.rng.Int64N(int64(p.hold / 2))) }

func (p *program) callHealthy(class string) {
	p.checkOut(class, "healthy", never, func(a Action) {
		p.after(p.hold, func() {
			p.Release(a.Conn, a.Lease)
			p.done[class]++
			p.after(p.pause(), func() { p.callHealthy(class) })
		})
	})
}

func (p *program) callNested(outer, inner string) {
	p.checkOut(outer, "outer", never, func(a Action) {
		p.checkOut(inner, "inner", never, func(b Action) {
			p.after(p.hold, func() {
				p.Release(b.Conn, b.Lease)
				p.Release(a.Conn, a.Lease)
				p.nested++
				p.after(p.pause(), func() { p.callNested(outer, inner) })
			})
		})
	})
}

// callHung never gets a reply, and tries again after each timeout.
func (p *program) callHung(class, peer string, timeout time.Duration) {
	began := p.clock.Now
	p.checkOut(class, peer, timeout, func(a Action) {
		if a.Failure != nil {
			p.after(ms, func() { p.callHung(class, peer, timeout) })
		} else if timeout != never {
			p.after(began+timeout-p.clock.Now+ms, func() {
				p.Spoil(a.Conn, ReasonDiscarded, nil)
				p.Release(a.Conn, a.Lease)
				p.callHung(class, peer, timeout)
			})
		}
	})
}

// measure returns the calls of the class that did least over d, and the nested requests.
func (p *program) measure(d time.Duration) (least, nested int) {
	p.done, p.nested = map[string]int{}, 0
	p.run(d)
	least = p.done[p.classes[0]]
	for _, class := range p.classes {
		least = min(least, p.done[class])
	}
	return least, p.nested
}

func TestHealthyWorkGoesOnWhileHostsHangInSeveralClasses(t *testing.T) {
	for _, limit := range []int{40, 200, 2000} {
		for seed := range uint64(max(seedCount()*200/max(limit, 200), 1)) {
			t.Run(fmt.Sprint(limit, "/", seed), func(t *testing.T) {
				t.Parallel()
				cfg, rng := defaults(), rand.New(rand.NewPCG(seed, uint64(limit)))
				cfg.MaxConnections, cfg.MaxConnectingTotal, cfg.MaxConnecting = limit, limit/2, 0
				p := &program{rig: newRig(cfg, DetailNone), classes: names("class", 4+rng.IntN(3)), done: map[string]int{}}
				p.hold = time.Duration(logUniform(rng, 30, 300)) * ms
				for _, class := range p.classes {
					for range max(limit/100, 1) {
						p.callHealthy(class)
					}
				}
				p.callNested(p.classes[1], p.classes[0])
				p.run(2 * sec)
				calm, calmNested := p.measure(10 * sec)

				ailing, hosts := 2+rng.IntN(3), int(logUniform(rng, 1, float64(limit)/20))
				timeout, apart := []time.Duration{never, 3 * sec, 8 * sec}[seed%3], []time.Duration{0, 2 * sec}[seed/3%2]
				for _, class := range p.classes[:ailing] {
					for i := range limit {
						p.callHung(class, fmt.Sprint("hung", i%hosts), timeout)
					}
					p.run(apart)
				}
				p.run(3 * sec)
				least, nested := p.measure(10 * sec)
				report := t.Logf
				if 4*least < 3*calm || 4*nested < 3*calmNested {
					report = t.Errorf
				}
				report("%d hosts in each of %d classes of %d, %v apart, timeout %v: %d calls of %d, and %d nested of %d",
					hosts, ailing, len(p.classes), apart, timeout, least, calm, nested, calmNested)
			})
		}
	}
}

func TestAHealthyClassAtFullStretchLeavesRoomBesideAnothersHungHost(t *testing.T) {
	p := &program{rig: newRig(defaults(), DetailNone), classes: []string{"http"}, hold: 50 * ms, done: map[string]int{}}
	p.DeclareClass("sql")
	for range 5 {
		p.callHealthy("http")
	}
	for range 200 {
		p.callHung("http", "hung", never)
	}
	p.run(5 * sec)
	for range 200 {
		p.callHealthy("sql")
	}
	p.run(5 * sec)
	if done, _ := p.measure(10 * sec); done < 600 {
		t.Errorf("%d calls of 800, with %+v", done, p.ClassStats())
	}
}
