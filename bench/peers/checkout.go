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

func (w crowd) berth(j job, r route) (sample, error) {
	b, err := warmBerth(j.size(w.conns), j.Addrs[:1])
	if err != nil {
		return nil, err
	}
	defer b.stop()
	return j.drive(j.size(w.callers), w.onBerth(r.to(b.Loop, j.Addrs[0])))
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

// twoChannels is the floor for any pool that one goroutine owns: a message to
// that goroutine, and one back.
func twoChannels(j job) (sample, error) {
	there, back := make(chan struct{}, 1), make(chan struct{}, 1)
	defer close(there)
	go func() {
		for range there {
			back <- struct{}{}
		}
	}()
	return j.drive(1, func(c *caller) error {
		start := c.clock()
		there <- struct{}{}
		<-back
		c.waitedSince(start)
		return nil
	})
}

// emptyReactor shows what berth's design costs before any pooling. Unlike
// twoChannels it sends a third message for the release, makes each message a
// Request, and reads the clock as a tick does.
func emptyReactor(j job) (sample, error) {
	inbox, granted := make(chan loop.Request, 2), make(chan time.Duration, 1)
	defer close(inbox)
	go func() {
		for request := range inbox {
			if request.Peer != "" {
				granted <- time.Since(origin)
			}
		}
	}()
	return j.drive(1, func(c *caller) error {
		start := c.clock()
		inbox <- loop.Request{Peer: j.Addrs[0]}
		<-granted
		c.waitedSince(start)
		inbox <- loop.Request{}
		return nil
	})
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
		b, err := warmBerth(goroutines*depth, peers, resolver)
		if err != nil {
			return nil, err
		}
		defer b.stop()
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
