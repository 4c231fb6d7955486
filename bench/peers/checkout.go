package main

import (
	"net"
	"runtime"
	"time"

	"github.com/jackc/puddle/v2"

	"github.com/berth/berth/loop"
)

// A crowd checks out and releases, with no I/O.
type crowd struct {
	callers, conns int
	// yield lets other goroutines run while a connection is held, as I/O would.
	// Without it a caller rarely finds the pool empty.
	yield bool
}

func (w crowd) hold() {
	if w.yield {
		runtime.Gosched()
	}
}

func (w crowd) berth(to route) measure {
	return func(j job) (sample, error) {
		b, err := warmBerth(j.size(w.conns), j.Addrs[:1])
		if err != nil {
			return nil, err
		}
		defer b.stop()
		return j.drive(j.size(w.callers), w.onBerth(to(b.Loop, j.Addrs[0], j.Addrs[0])))
	}
}

func (w crowd) onBerth(take checkout) operation {
	return func(c *caller) error {
		start := c.clock()
		conn, err := take(c.ctx)
		if err != nil {
			return err
		}
		c.waitedSince(start)
		w.hold()
		conn.Release()
		return nil
	}
}

func (w crowd) puddle(j job) (sample, error) {
	p, err := warmPuddle(j.size(w.conns), j.Addrs[0])
	if err != nil {
		return nil, err
	}
	defer p.Close()
	return j.drive(j.size(w.callers), w.onPuddle(p))
}

func (w crowd) onPuddle(p *puddle.Pool[net.Conn]) operation {
	return func(c *caller) error {
		start := c.clock()
		resource, err := p.Acquire(c.ctx)
		if err != nil {
			return err
		}
		c.waitedSince(start)
		w.hold()
		resource.ReleaseUnused() // quicker than Release, which reads the clock
		return nil
	}
}

func (w crowd) sql(j job) (sample, error) {
	db, err := warmSQL(j.size(w.conns), j.Addrs[0])
	if err != nil {
		return nil, err
	}
	defer db.Close()
	return j.drive(j.size(w.callers), func(c *caller) error {
		start := c.clock()
		conn, err := db.Conn(c.ctx)
		if err != nil {
			return err
		}
		c.waitedSince(start)
		w.hold()
		return conn.Close()
	})
}

// spreadPeers is how many peers one caller visits in turn.
const spreadPeers = 64

func berthSpread(to route) measure {
	return func(j job) (sample, error) {
		b, err := warmBerth(len(j.Addrs), j.Addrs)
		if err != nil {
			return nil, err
		}
		defer b.stop()
		var visits []operation
		for _, addr := range j.Addrs {
			visits = append(visits, crowd{}.onBerth(to(b.Loop, addr, addr)))
		}
		return j.drive(1, inTurn(len(visits), func(c *caller, i int) error { return visits[i](c) }))
	}
}

// puddleSpread finds each pool by name, as berth must. Its map never changes, and so has no lock.
func puddleSpread(j job) (sample, error) {
	visits := map[string]operation{}
	for _, addr := range j.Addrs {
		p, err := warmPuddle(1, addr)
		if err != nil {
			return nil, err
		}
		defer p.Close()
		visits[addr] = crowd{}.onPuddle(p)
	}
	return j.drive(1, inTurn(len(visits), func(c *caller, i int) error { return visits[j.Addrs[i]](c) }))
}

// inTurn is for one caller.
func inTurn(n int, visit func(c *caller, i int) error) operation {
	next := 0
	return func(c *caller) error {
		if next++; next == n {
			next = 0
		}
		return visit(c, next)
	}
}

// pipelineDepth is how many checkouts a pipeline keeps in flight, and how many
// connections it has for them.
const pipelineDepth = 200

// A pipeline asks for one peer, so its results come in the order of its requests.
// sent is a ring of the times at which they were sent.
type pipeline struct {
	replies chan loop.Result
	sent    []time.Duration
	next    int
}

// pipelined measures that many goroutines, each with a pipeline to its own peer.
func pipelined(goroutines int) measure {
	return func(j job) (sample, error) {
		depth := j.size(pipelineDepth)
		peers, resolver := j.numberedPeers(goroutines)
		// The cap has room to spare, since several peers that hold all their leases may not fill it.
		b, err := startBerth(2*goroutines*depth, nil, resolver)
		if err != nil {
			return nil, err
		}
		defer b.stop()
		if err := b.fill(goroutines*depth, peers); err != nil {
			return nil, err
		}
		var pipelines []*pipeline
		for _, peer := range peers {
			p := &pipeline{replies: make(chan loop.Result, depth), sent: make([]time.Duration, depth)}
			pipelines = append(pipelines, p)
			for range depth {
				b.Requests() <- loop.Request{Peer: peer, Reply: p.replies}
			}
		}
		return j.drive(goroutines, func(c *caller) error {
			p := pipelines[c.id]
			result := <-p.replies
			if result.Err == nil {
				c.waitedSince(p.sent[p.next])
				result.Conn.Release()
			}
			p.sent[p.next], p.next = c.clock(), (p.next+1)%depth
			request := loop.Request{Peer: peers[c.id], Reply: p.replies}
			if !j.Background {
				request.Context = c.ctx
			}
			b.Requests() <- request
			return result.Err
		})
	}
}
