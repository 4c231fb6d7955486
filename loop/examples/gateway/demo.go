package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/netip"
	"strconv"
	"strings"
	"time"
)

// serveBackends plays n back ends, named 0 to n-1, until ctx ends. They are hosts of
// one server on loopback, but to the pool each is a peer with connections of its own.
func serveBackends(ctx context.Context, n int) (map[string]string, error) {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		host, _, _ := strings.Cut(r.Host, ".")
		w.Header().Set("Content-Type", "text/plain")
		fmt.Fprintln(w, host, "served", r.URL.EscapedPath())
	})}
	go server.Serve(ln)
	context.AfterFunc(ctx, func() { server.Close() })

	backends := make(map[string]string, n)
	for i := range n {
		backends[strconv.Itoa(i)] = fmt.Sprintf("backend-%d.test:%d", i, ln.Addr().(*net.TCPAddr).Port)
	}
	return backends, nil
}

// lookUpBackend stands in for DNS.
func lookUpBackend(context.Context, string, string) ([]netip.Addr, error) {
	return []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1})}, nil
}

// callEveryBackend asks each back end once, through the gateway at url. The clients
// share the work, and each keeps its connection open until all have finished.
func callEveryBackend(ctx context.Context, url string, clients, backends int) (firstErr error) {
	results := make(chan error, clients)
	for client := range clients {
		transport := &http.Transport{}
		defer transport.CloseIdleConnections()
		go func() {
			var err error
			for backend := client; backend < backends && err == nil; backend += clients {
				for err = callBackend(ctx, transport, url, backend); err == errShed; err = callBackend(ctx, transport, url, backend) {
					time.Sleep(rand.N(100 * time.Millisecond))
				}
			}
			results <- err
		}()
	}
	for range clients {
		if err := <-results; firstErr == nil {
			firstErr = err
		}
	}
	return firstErr
}

// keepCalling repeats callEveryBackend until ctx ends.
func keepCalling(ctx context.Context, url string, clients, backends int) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(200 * time.Millisecond):
		}
		if err := callEveryBackend(ctx, url, clients, backends); err != nil && ctx.Err() == nil {
			return err
		}
	}
}

var errShed = errors.New("the gateway is overloaded")

func callBackend(ctx context.Context, via http.RoundTripper, url string, backend int) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, fmt.Sprintf("%s/%d/hello", url, backend), nil)
	if err != nil {
		return err
	}
	resp, err := via.RoundTrip(req)
	if err != nil {
		return fmt.Errorf("back end %d: %w", backend, err)
	}
	defer resp.Body.Close()
	if resp.StatusCode == http.StatusServiceUnavailable {
		return errShed
	}
	body, err := io.ReadAll(resp.Body)
	if err == nil && string(body) != fmt.Sprintf("backend-%d served /hello\n", backend) {
		err = fmt.Errorf("back end %d: got %s, %q", backend, resp.Status, body)
	}
	return err
}
