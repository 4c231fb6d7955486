package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"syscall"
	"time"

	"github.com/berth/berth/bench/internal/descriptors"
)

// maxMapRun is long enough for the map to run out of descriptors.
const maxMapRun = 2 * time.Second

// mapRun is what happened when the work ran on an unbounded map.
type mapRun struct {
	Seconds          float64 `json:"seconds"`
	PeakDescriptors  int     `json:"peak_descriptors"`
	Asked            int64   `json:"asked"`
	Served           int64   `json:"served"`
	OutOfDescriptors int64   `json:"out_of_descriptors"`
	PeersReached     int     `json:"peers_reached"`
	// RanOut is nil if descriptors lasted.
	RanOut *exhaustion `json:"ran_out"`
}

// An exhaustion is the first dial that failed with EMFILE.
type exhaustion struct {
	AfterMS float64 `json:"after_ms"`
	// Asked counts the checkouts begun by then.
	Asked int64 `json:"asked"`
}

// connectionMap is what a program has before it has a pool: idle connections by
// peer, a dial when there is none, and no limit. One goroutine owns the map.
type connectionMap struct {
	work
	takes    chan take
	releases chan *mapped
	closed   <-chan struct{}
}

type take struct {
	peer  int
	reply chan *mapped
}

type mapped struct {
	net.Conn
	owner *connectionMap
	peer  int
	// Release makes a new mapped for the next lease, so these need no lock.
	reused, released bool
}

func (c *mapped) Reused() bool { return c.reused }

func (c *mapped) Release() {
	select {
	case c.owner.releases <- &mapped{Conn: c.Conn, owner: c.owner, peer: c.peer, reused: true}:
		c.released = true
	case <-c.owner.closed:
	}
}

func (c *mapped) Close() error {
	if c.released {
		return nil
	}
	return c.Conn.Close()
}

func (m *connectionMap) own() {
	idle := map[int][]*mapped{}
	for {
		select {
		case c := <-m.releases:
			idle[c.peer] = append(idle[c.peer], c)
		case t := <-m.takes:
			var newest *mapped
			if conns := idle[t.peer]; len(conns) > 0 {
				newest, idle[t.peer] = conns[len(conns)-1], conns[:len(conns)-1]
			}
			t.reply <- newest
		case <-m.closed:
			for _, conns := range idle {
				for _, c := range conns {
					c.Close()
				}
			}
			return
		}
	}
}

func (m *connectionMap) checkout(ctx context.Context, peer int) (lease, error) {
	t := take{peer, make(chan *mapped, 1)}
	m.takes <- t
	if c := <-t.reply; c != nil {
		return c, nil
	}
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", m.addr(peer))
	if err == nil && m.dial > 0 {
		conn.SetDeadline(time.Now().Add(replyTimeout))
		if err = m.shakeHands(conn, peer); err != nil {
			conn.Close()
		}
	}
	return &mapped{Conn: conn, owner: m, peer: peer}, err
}

func runUnbounded(ctx context.Context, o options, w work, out *screen) *mapRun {
	closed := make(chan struct{})
	defer close(closed)
	m := &connectionMap{w, make(chan take), make(chan *mapped), closed}
	go m.own()

	t, meter, began := newTally(w), descriptors.StartMeter(), time.Now()
	ranOut := make(chan *exhaustion, 1)
	checkout := func(ctx context.Context, peer int) (lease, error) {
		conn, err := m.checkout(ctx, peer)
		if errors.Is(err, syscall.EMFILE) {
			select {
			case ranOut <- &exhaustion{milliseconds(time.Since(began)), t.asked.Load()}:
			default:
			}
		}
		return conn, err
	}
	o.duration = min(o.duration, maxMapRun)
	took := callers{w, t, checkout}.drive(ctx, o, lostAfter, func(elapsed time.Duration) {
		out.progress("map", elapsed, o.duration, fmt.Sprintf("%s served, %s out of descriptors",
			grouped(t.served.Load()), grouped(t.outOfDescriptors.Load())))
	})
	run := &mapRun{
		Seconds: took.Seconds(), PeakDescriptors: meter.Stop(),
		Asked: t.asked.Load(), Served: t.served.Load(), OutOfDescriptors: t.outOfDescriptors.Load(),
	}
	if len(ranOut) > 0 {
		run.RanOut = <-ranOut
	}
	for i := range t.peers {
		if t.peers[i].reached.Load() {
			run.PeersReached++
		}
	}
	return run
}
