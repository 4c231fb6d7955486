package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"runtime"

	"github.com/berth/berth/loop/httppool"
)

const (
	idleConns = 2000
	// idleUses lets a connection's slab of lease handles reach its full size.
	idleUses = 16
)

// idleBerth measures idle connections that open makes on a running loop.
func idleBerth(open func(b berth, conns int, peers []string, host string) error) measure {
	return func(j job) (sample, error) {
		conns := j.size(idleConns)
		peers, resolver := j.numberedPeers(conns)
		b, err := startBerth(conns, nil, resolver)
		if err != nil {
			return nil, err
		}
		defer b.stop()
		before := takeFootprint()
		for range idleUses {
			if err := open(b, conns, peers, j.Addrs[0]); err != nil {
				return nil, err
			}
		}
		s := before.growth(conns)
		runtime.KeepAlive(peers) // or their release would count in berth's favour
		return s, b.expectIdle(conns)
	}
}

func toOnePeer(b berth, conns int, peers []string, _ string) error   { return b.fill(conns, peers[:1]) }
func toAPeerEach(b berth, conns int, peers []string, _ string) error { return b.fill(conns, peers) }

func throughHTTPPool(b berth, conns int, _ []string, host string) error {
	return fillHTTP(httppool.NewTransport(b.Loop), conns, host)
}

func (b berth) expectIdle(conns int) error {
	stats, err := b.Stats(context.Background())
	if err == nil && stats.Idle != conns {
		return fmt.Errorf("%d connections are idle, not %d", stats.Idle, conns)
	}
	return err
}

func idleNetHTTP(j job) (sample, error) {
	conns := j.size(idleConns)
	transport := &http.Transport{MaxIdleConnsPerHost: conns}
	defer transport.CloseIdleConnections()
	before := takeFootprint()
	for range idleUses {
		if err := fillHTTP(transport, conns, j.Addrs[0]); err != nil {
			return nil, err
		}
	}
	return before.growth(conns), nil
}

// fillHTTP relies on an unread body to keep its connection from the next request.
func fillHTTP(transport http.RoundTripper, conns int, host string) (bodyErr error) {
	err := fill(conns, func(int) (func(), error) {
		response, err := send(context.Background(), transport, host)
		return func() { bodyErr = cmp.Or(bodyErr, finish(response)) }, err
	})
	return errors.Join(err, bodyErr)
}
