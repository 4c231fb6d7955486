package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"syscall"

	"github.com/berth/berth/loop/httppool"
)

const (
	page        = "hello from nginx"
	httpCallers = 64

	manyHosts       = 5000
	manyHostCallers = 1000
	descriptorLimit = 256
	// descriptorBudget is berth's default cap, which fits descriptorLimit.
	descriptorBudget = 200
)

// Asking for no compression spares both transports their gzip handling.
var plainHeader = http.Header{"Accept-Encoding": {"identity"}}

func send(ctx context.Context, transport http.RoundTripper, host string) (*http.Response, error) {
	request := http.Request{Method: "GET", URL: &url.URL{Scheme: "http", Host: host, Path: "/"}, Header: plainHeader}
	return transport.RoundTrip(request.WithContext(ctx))
}

func finish(response *http.Response) error {
	defer response.Body.Close()
	n, err := io.Copy(io.Discard, response.Body)
	if err == nil && (response.StatusCode != http.StatusOK || n != int64(len(page))) {
		return fmt.Errorf("got %s with %d bytes", response.Status, n)
	}
	return err
}

// getter fetches from hosts of Zipf popularity. A wait is a whole request that succeeded.
func getter(transport http.RoundTripper, hosts []string) operation {
	draw := zipf(len(hosts))
	return func(c *caller) error {
		start := c.clock()
		response, err := send(c.ctx, transport, hosts[draw(c.random)])
		if err == nil {
			err = finish(response)
		}
		if err == nil {
			c.waitedSince(start)
		}
		return err
	}
}

func berthOneHost(j job) (sample, error) {
	b, err := startBerth(j.size(httpCallers), nil)
	if err != nil {
		return nil, err
	}
	defer b.stop()
	return j.drive(j.size(httpCallers), getter(httppool.NewTransport(b.Loop), j.Addrs[:1]))
}

func netHTTPOneHost(j job) (sample, error) {
	// The default of two idle connections would make it dial all the time.
	transport := &http.Transport{MaxIdleConnsPerHost: 2 * httpCallers}
	defer transport.CloseIdleConnections()
	return j.drive(j.size(httpCallers), getter(transport, j.Addrs[:1]))
}

func berthManyHosts(j job) (sample, error) {
	b, err := startBerth(j.size(descriptorBudget), nil)
	if err != nil {
		return nil, err
	}
	defer b.stop()
	return j.driveShortOfDescriptors(getter(httppool.NewTransport(b.Loop), j.Addrs))
}

// netHTTPManyHosts uses the limits that net/http has, none of which spans hosts'
// busy connections.
func netHTTPManyHosts(j job) (sample, error) {
	transport := &http.Transport{MaxIdleConns: descriptorBudget / 2, MaxIdleConnsPerHost: 8, MaxConnsPerHost: 8}
	defer transport.CloseIdleConnections()
	return j.driveShortOfDescriptors(getter(transport, j.Addrs))
}

// gatedNetHTTPManyHosts adds what a careful user would: a semaphore on requests
// in flight, with the rest of the budget for idle connections.
func gatedNetHTTPManyHosts(j job) (sample, error) {
	const inFlight = 32
	transport := &http.Transport{MaxIdleConns: descriptorBudget - inFlight, MaxIdleConnsPerHost: inFlight}
	defer transport.CloseIdleConnections()
	gate, get := make(chan struct{}, inFlight), getter(transport, j.Addrs)
	return j.driveShortOfDescriptors(func(c *caller) error {
		start, timed := c.clock(), len(c.waits)
		gate <- struct{}{}
		err := get(c)
		<-gate
		if len(c.waits) > timed { // again, with the wait at the gate
			c.waits = c.waits[:timed]
			c.waitedSince(start)
		}
		return err
	})
}

// driveShortOfDescriptors takes failures as a figure, not as an error. The lower
// limit lasts as long as the row's process.
func (j job) driveShortOfDescriptors(op operation) (sample, error) {
	if err := syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: descriptorLimit, Max: descriptorLimit}); err != nil {
		return nil, err
	}
	j.Time *= 3 // a request can wait for a good part of the usual time
	s, err := j.drive(j.size(manyHostCallers), op)
	if err == nil {
		s[failed] = 0
	} else if !errors.Is(err, syscall.EMFILE) {
		return nil, err
	}
	return s, nil
}
