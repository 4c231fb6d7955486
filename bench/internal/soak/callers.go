package soak

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/berth/berth/bench/internal/echo"
	"github.com/berth/berth/loop"
)

const (
	// popularity is a Zipf exponent steep enough for connections to change hands often.
	popularity = 1.3
	maxBatch   = 4
	// lullCallers are few enough for nobody to wait.
	lullCallers = 8
)

// A caller asks for connections in every way that there is.
type caller struct {
	*soak
	dice
	index int
	peers *rand.Zipf
	// replies serves the whole run and has room to spare, so a second answer
	// cannot go unseen. owed holds the peer of each tag that is yet to come.
	replies chan loop.Result
	owed    map[int]int
	lastTag int
}

func newCaller(s *soak, index int) *caller {
	d := s.dice(callerStreams + uint64(index))
	return &caller{
		soak: s, dice: d, index: index, peers: rand.NewZipf(d.Rand, popularity, 1, uint64(s.Peers-1)),
		replies: make(chan loop.Result, 2*maxBatch), owed: map[int]int{},
	}
}

func (c *caller) run(storm context.Context) {
	c.passLull(storm)
	for ; storm.Err() == nil; pause(storm, c.upTo(4*time.Millisecond)) {
		peer := int(c.peers.Uint64())
		switch roll := c.IntN(100); {
		case int64(c.index) >= c.active.Load():
			pause(storm, 100*time.Millisecond)
		case roll < 10 && peer < len(c.hot):
			c.heatUp(peer)
		case roll < 75:
			c.checkOut(peer)
		case roll < 94:
			c.requestBatch(peer)
		case roll < 97:
			c.requestAndNeverRead(peer)
		default:
			c.dialDedicated(peer)
		}
	}
}

// passLull keeps the first tenth of the run for the handles. An overloaded pool leaves
// no connection with them, and on a slow machine the rest of the run is all overload.
func (c *caller) passLull(storm context.Context) {
	lull, cancel := context.WithTimeout(storm, c.Duration/10)
	defer cancel()
	for ; c.index < lullCallers && lull.Err() == nil; pause(lull, c.upTo(time.Millisecond)) {
		c.heatUp(c.IntN(min(len(c.hot), c.Peers)))
	}
	<-lull.Done()
}

// impatience returns a context that may have a deadline and may be cancelled.
// With neither, the pool's checkout timeout applies.
func (c *caller) impatience() (context.Context, context.CancelFunc) {
	switch roll := c.IntN(10); {
	case roll < 2:
		c.inject(cancelled)
		ctx, cancel := context.WithCancel(context.Background())
		time.AfterFunc(c.upTo(oneOf(c.dice, 50*time.Microsecond, 2*time.Millisecond, 50*time.Millisecond)), cancel)
		return ctx, cancel
	case roll < 3:
		return context.Background(), func() {}
	}
	return context.WithTimeout(context.Background(), c.upTo(oneOf(c.dice, time.Millisecond, 50*time.Millisecond, time.Second, time.Second)))
}

func (c *caller) checkOut(peer int) {
	ctx, cancel := c.impatience()
	defer cancel()
	var result loop.Result
	c.asked.Add(1)
	if c.oneIn(10) {
		result.Conn, result.Err = c.pool.Connect(ctx, peerName(peer), loop.Contact{Addrs: []string{c.Servers.Addr(peer)}})
	} else if peer < len(c.hot) && c.oneIn(2) {
		result.Conn, result.Err = c.hot[peer].Checkout(ctx)
	} else {
		result.Conn, result.Err = c.pool.Checkout(ctx, peerName(peer))
	}
	if deadline, ok := ctx.Deadline(); ok && errors.Is(result.Err, loop.ErrTimeout) && time.Since(deadline) >= 0 {
		c.lateness.Add(time.Since(deadline))
	}
	if c.granted(result, peer) {
		c.use(result.Conn, peer)
	}
}

// heatUp uses a handle quickly enough for the pool to leave connections with it.
func (c *caller) heatUp(peer int) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	for left := 40; left >= 0; left-- {
		c.asked.Add(1)
		conn, err := c.hot[peer].Checkout(ctx)
		switch {
		case !c.granted(loop.Result{Conn: conn, Err: err}, peer):
			return
		case left == 0:
			c.use(conn, peer)
		default:
			conn.Release()
		}
	}
}

// granted books an answer, and reports whether it is a connection.
func (s *soak) granted(r loop.Result, peer int) bool {
	if r.Conn == nil {
		s.failed.Add(1)
		if failure, ok := errors.AsType[*loop.CheckoutError](r.Err); !ok || failure.Peer != peerName(peer) {
			s.broke(wrongAnswer, "peer %d's checkout got no connection and the error %v", peer, r.Err)
		}
		return false
	}
	s.served.Add(1)
	if r.Conn.Reused() {
		s.reused.Add(1)
	}
	if r.Err != nil || r.Conn.Peer() != peerName(peer) {
		s.broke(wrongAnswer, "peer %d's checkout got a connection to peer %s and the error %v", peer, r.Conn.Peer(), r.Err)
	}
	return true
}

func (c *caller) requestBatch(peer int) {
	ctx, cancel := c.impatience()
	defer cancel()
	for range 1 + c.IntN(maxBatch) {
		c.lastTag++
		c.owed[c.lastTag] = peer
		c.asked.Add(1)
		c.pool.Requests() <- loop.Request{Peer: peerName(peer), Context: ctx, NoWait: c.oneIn(5), Tag: c.lastTag, Reply: c.replies}
		if c.oneIn(2) {
			peer = int(c.peers.Uint64())
		}
	}
	for len(c.owed) > 0 {
		select {
		case result := <-c.replies:
			c.receive(result)
		case <-time.After(patience):
			clear(c.owed) // the ledger finds them missing
		}
	}
}

func (c *caller) receive(result loop.Result) {
	tag, _ := result.Tag.(int)
	peer, owed := c.owed[tag]
	delete(c.owed, tag)
	if !owed {
		c.broke(doubleAnswer, "caller %d was not owed an answer to request %v, and got one with the error %v", c.index, result.Tag, result.Err)
	} else if c.granted(result, peer) {
		c.use(result.Conn, peer)
	}
}

func (c *caller) expectNoMoreAnswers() {
	for len(c.replies) > 0 {
		c.receive(<-c.replies)
	}
}

// requestAndNeverRead leaves a few channels unread until the end, so that a lease sits in
// each or waits for it. The rest are unusable, and the pool has to take its connection back.
func (c *caller) requestAndNeverRead(peer int) {
	c.inject(neverRead)
	reply := make(chan loop.Result, oneOf(c.dice, 0, 2))
	select {
	case c.unread <- reply:
		c.asked.Add(1)
	default:
		close(reply)
		reply = oneOf(c.dice, nil, reply)
		c.unanswerable.Add(1)
	}
	c.pool.Requests() <- loop.Request{Peer: peerName(peer), Tag: peer, Reply: reply}
}

func (c *caller) dialDedicated(peer int) {
	ctx, cancel := c.impatience()
	defer cancel()
	c.asked.Add(1)
	conn, err := c.pool.DialContext(ctx, "tcp", c.Servers.Addr(peer))
	if err != nil {
		c.failed.Add(1)
		return
	}
	defer conn.Close()
	c.served.Add(1)
	_ = c.exchange(conn, echo.Request{Peer: uint32(peer), Nonce: c.Uint64()}, replyTimeout) // the servers may be down
}
