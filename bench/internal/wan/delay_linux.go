package wan

import (
	"io"
	"math/rand/v2"
	"slices"
	"sort"
	"time"
)

// Conditions are what a link does to the packets in each direction.
type Conditions struct {
	// Delay is the time one way.
	Delay time.Duration
	// Jitter varies each packet's delay by up to this share of it, either way. The
	// packets of one flow stay in order.
	Jitter float64
	// Loss is the share of packets that are dropped.
	Loss float64
	Seed uint64
}

type packet struct {
	bytes []byte
	due   time.Time
}

// delay reads packets until from is closed, and decides when each arrives. Those
// of no flow are the link's own upkeep, and pass at once.
func (c Conditions) delay(from io.Reader, sent chan<- packet, flowOf func([]byte) string) {
	defer close(sent)
	random := rand.New(rand.NewPCG(c.Seed, 0))
	lastDue := map[string]time.Time{}
	for buf := make([]byte, 1<<16); ; {
		n, err := from.Read(buf)
		if err != nil {
			return
		}
		p := packet{slices.Clone(buf[:n]), time.Now()}
		if flow := flowOf(p.bytes); flow != "" {
			if random.Float64() < c.Loss {
				continue
			}
			p.due = p.due.Add(time.Duration(float64(c.Delay) * (1 + c.Jitter*(2*random.Float64()-1))))
			if p.due.Before(lastDue[flow]) {
				p.due = lastDue[flow]
			}
			lastDue[flow] = p.due
		}
		sent <- p
	}
}

// deliver writes each packet when it is due.
func deliver(sent <-chan packet, to io.Writer) {
	var onTheWay []packet // by due time, then by arrival
	for next := time.NewTimer(0); ; {
		select {
		case p, open := <-sent:
			if !open {
				return
			}
			i := sort.Search(len(onTheWay), func(i int) bool { return onTheWay[i].due.After(p.due) })
			onTheWay = slices.Insert(onTheWay, i, p)
		case <-next.C:
		}
		for len(onTheWay) > 0 && time.Until(onTheWay[0].due) <= 0 {
			_, _ = to.Write(onTheWay[0].bytes) // a device that is down loses it
			onTheWay = onTheWay[1:]
		}
		if len(onTheWay) > 0 {
			next.Reset(time.Until(onTheWay[0].due))
		}
	}
}
