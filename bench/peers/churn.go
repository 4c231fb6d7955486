package main

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"time"

	"github.com/berth/berth/loop"
)

var fairWaits = []time.Duration{0, 10 * time.Millisecond, 50 * time.Millisecond, 100 * time.Millisecond, 200 * time.Millisecond}

// A churn has more peers in demand than slots. Each lease makes one request, and
// a wait is the checkout alone.
type churn struct {
	peers, callers int
	// loyal callers each stay with one peer. Others draw a peer by Zipf popularity.
	loyal bool
}

func (w churn) contenders() (all []contender) {
	for _, fairWait := range fairWaits {
		all = append(all, contender{"fair_wait " + fairWait.String(), func(j job) (sample, error) { return w.measure(j, fairWait) }})
	}
	return all
}

func (w churn) measure(j job, fairWait time.Duration) (sample, error) {
	peers, resolver := j.numberedPeers(j.size(w.peers))
	b, err := startBerth(j.size(descriptorBudget), func(cfg *loop.Config) { cfg.FairWait = fairWait }, resolver)
	if err != nil {
		return nil, err
	}
	defer b.stop()
	popular := zipf(len(peers))
	draw := func(id int, random *rand.Rand) string {
		if w.loyal {
			return peers[id%len(peers)]
		}
		return peers[popular(random)]
	}
	buffers := make([][512]byte, j.size(w.callers))
	j.Time *= 3 // to span several turns at the longest fair_wait
	s, err := j.drive(len(buffers), func(c *caller) error {
		start := c.clock()
		conn, err := b.Checkout(c.ctx, draw(c.id, c.random))
		if err != nil {
			return err
		}
		defer conn.Release()
		c.waitedSince(start)
		return errors.Join(applyDeadline(c.ctx, conn), fetchPage(conn, buffers[c.id][:]))
	})
	stats, statsErr := b.Stats(context.Background())
	// The dials that first filled the pool are not churn.
	s[dialsPerGrant] = (float64(stats.Dials) - float64(stats.PeakOpen)) / float64(stats.Checkouts)
	return s, errors.Join(err, statsErr)
}

var pageRequest = []byte("GET / HTTP/1.1\r\nHost: berth\r\n\r\n")

func fetchPage(conn net.Conn, buffer []byte) error {
	_, err := conn.Write(pageRequest)
	for filled := 0; err == nil && !bytes.HasSuffix(buffer[:filled], []byte(page)); {
		var n int
		n, err = io.ReadAtLeast(conn, buffer[filled:], 1)
		filled += n
	}
	return err
}
