package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"syscall"

	"github.com/valyala/fasthttp"

	"github.com/berth/berth/loop"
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

func send(ctx context.Context, transport http.RoundTripper, scheme, host string) (*http.Response, error) {
	request := http.Request{Method: "GET", URL: &url.URL{Scheme: scheme, Host: host, Path: "/"}, Header: plainHeader}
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
func getter(transport http.RoundTripper, scheme string, hosts []string) operation {
	draw := zipf(len(hosts))
	return func(c *caller) error {
		start := c.clock()
		response, err := send(c.ctx, transport, scheme, hosts[draw(c.random)])
		if err == nil {
			err = finish(response)
		}
		if err == nil {
			c.waitedSince(start)
		}
		return err
	}
}

func berthOneHost(transport func(*loop.Loop) http.RoundTripper) measure {
	return func(j job) (sample, error) {
		b, err := startBerth(j.size(httpCallers), nil)
		if err != nil {
			return nil, err
		}
		defer b.stop()
		return j.drive(j.size(httpCallers), getter(transport(b.Loop), "http", j.Addrs[:1]))
	}
}

func newTransport(l *loop.Loop) http.RoundTripper { return httppool.NewTransport(l) }
func newClient(l *loop.Loop) http.RoundTripper    { return wholeClient{httppool.NewClient(l)} }

// A wholeClient sends through Do, with all that it costs.
type wholeClient struct{ *http.Client }

func (c wholeClient) RoundTrip(req *http.Request) (*http.Response, error) { return c.Do(req) }

func netHTTPOneHost(j job) (sample, error) {
	// The default of two idle connections would make it dial all the time.
	transport := &http.Transport{MaxIdleConnsPerHost: 2 * httpCallers}
	defer transport.CloseIdleConnections()
	return j.drive(j.size(httpCallers), getter(transport, "http", j.Addrs[:1]))
}

func fasthttpOneHost(j job) (sample, error) {
	// HostClient is its quickest client for one host. It takes a deadline, not a context.
	client := &fasthttp.HostClient{Addr: j.Addrs[0], MaxConns: 2 * httpCallers}
	defer client.CloseIdleConnections()
	uri := "http://" + j.Addrs[0] + "/"
	return j.drive(j.size(httpCallers), func(c *caller) (err error) {
		defer c.waitedSince(c.clock())
		request, response := fasthttp.AcquireRequest(), fasthttp.AcquireResponse()
		defer fasthttp.ReleaseRequest(request)
		defer fasthttp.ReleaseResponse(response)
		request.SetRequestURI(uri)
		if deadline, ok := c.ctx.Deadline(); ok {
			err = client.DoDeadline(request, response, deadline)
		} else {
			err = client.Do(request, response)
		}
		if err == nil && (response.StatusCode() != http.StatusOK || len(response.Body()) != len(page)) {
			return fmt.Errorf("got status %d with %d bytes", response.StatusCode(), len(response.Body()))
		}
		return err
	})
}

// bareSockets is the ceiling for any client: each caller has its own connection,
// writes fixed bytes and parses nothing.
func bareSockets(j job) (sample, error) {
	conns := make([]net.Conn, j.size(httpCallers))
	for i := range conns {
		conn, err := net.Dial("tcp", j.Addrs[0])
		if err != nil {
			return nil, err
		}
		defer conn.Close()
		conns[i] = conn
	}
	buffers := make([][512]byte, len(conns))
	return j.drive(len(conns), func(c *caller) error {
		defer c.waitedSince(c.clock())
		return errors.Join(applyDeadline(c.ctx, conns[c.id]), fetchPage(conns[c.id], buffers[c.id][:]))
	})
}

func berthManyHosts(j job) (sample, error) {
	b, err := startBerth(j.size(descriptorBudget), nil)
	if err != nil {
		return nil, err
	}
	defer b.stop()
	return j.driveShortOfDescriptors(getter(httppool.NewTransport(b.Loop), "http", j.Addrs))
}

// netHTTPManyHosts uses the limits that net/http has. None of them caps the busy
// connections over all hosts.
func netHTTPManyHosts(j job) (sample, error) {
	transport := &http.Transport{MaxIdleConns: descriptorBudget / 2, MaxIdleConnsPerHost: 8, MaxConnsPerHost: 8}
	defer transport.CloseIdleConnections()
	return j.driveShortOfDescriptors(getter(transport, "http", j.Addrs))
}

// gatedNetHTTPManyHosts adds what a careful user would: a semaphore on requests
// in flight, with the rest of the budget for idle connections.
func gatedNetHTTPManyHosts(j job) (sample, error) {
	const inFlight = 32
	transport := &http.Transport{MaxIdleConns: descriptorBudget - inFlight, MaxIdleConnsPerHost: inFlight}
	defer transport.CloseIdleConnections()
	return j.driveShortOfDescriptors(gated(inFlight, getter(transport, "http", j.Addrs)))
}

// gated lets inFlight callers into op at once.
func gated(inFlight int, op operation) operation {
	gate := make(semaphore, inFlight)
	return func(c *caller) error {
		start, timed := c.clock(), len(c.waits)
		if err := gate.acquire(c.ctx); err != nil {
			return err
		}
		err := op(c)
		gate.release()
		if len(c.waits) > timed { // replace op's figure with one that includes the wait at the gate
			c.waits = c.waits[:timed]
			c.waitedSince(start)
		}
		return err
	}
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
