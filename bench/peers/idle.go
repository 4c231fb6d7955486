package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptrace"
	"runtime"
	"slices"

	"github.com/berth/berth/loop/httppool"
)

const (
	idleConns    = 2000
	idleTLSHosts = 500
	// idleUses lets whatever a connection gathers with use reach its full size.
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
		runtime.KeepAlive(peers) // freeing the names would hide some of berth's growth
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

// fillHTTP makes each request while the one before holds its connection. They run on
// a goroutine of their own, whose deep stack is then freed.
func fillHTTP(transport http.RoundTripper, conns int, host string) error {
	var nest func(left int) error
	nest = func(left int) (innerErr error) {
		if left == 0 {
			return nil
		}
		trace := &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { innerErr = nest(left - 1) }}
		response, err := send(httptrace.WithClientTrace(context.Background(), trace), transport, "http", host)
		if err == nil {
			err = finish(response)
		}
		return cmp.Or(innerErr, err)
	}
	done := make(chan error)
	go func() { done <- nest(conns) }()
	return <-done
}

// idleTLSBerth and idleTLSNetHTTP measure one connection to each host, since
// HTTP/2 opens no second.
func idleTLSBerth(protocol string) measure {
	return func(j job) (sample, error) {
		b, err := startBerth(len(j.Addrs), nil)
		if err != nil {
			return nil, err
		}
		defer b.stop()
		s, err := j.visitHosts(httppool.NewTransport(b.Loop, httppool.WithTLS(j.clientTLS(protocol))), protocol)
		return s, errors.Join(err, b.expectIdle(len(j.Addrs)))
	}
}

func idleTLSNetHTTP(protocol string) measure {
	return func(j job) (sample, error) {
		transport := &http.Transport{TLSClientConfig: j.clientTLS(protocol), ForceAttemptHTTP2: protocol == http2}
		defer transport.CloseIdleConnections()
		return j.visitHosts(transport, protocol)
	}
}

// visitHosts returns what transport holds for each host, after idleUses requests to it.
func (j job) visitHosts(transport http.RoundTripper, protocol string) (sample, error) {
	before := takeFootprint()
	for _, host := range slices.Repeat(j.Addrs, idleUses) {
		response, err := send(context.Background(), transport, "https", host)
		if err != nil {
			return nil, err
		}
		if err := finish(response); err != nil {
			return nil, err
		}
		if (response.ProtoMajor == 2) != (protocol == http2) {
			return nil, fmt.Errorf("asked for %s, got %s", protocol, response.Proto)
		}
	}
	defer runtime.KeepAlive(transport) // httppool closes the connections of one that is collected
	return before.growth(len(j.Addrs)), nil
}
