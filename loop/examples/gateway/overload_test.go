package main

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/berth/berth/loop/httppool"
)

// startGateway returns the URL of a back end, through a gateway with that many slots.
func startGateway(t testing.TB, slots int, backend http.HandlerFunc) string {
	l, err := newLoop(settings{connections: slots, backends: 1, clients: 1}, nil)
	if err != nil {
		t.Fatal(err)
	}
	go l.Run(t.Context())
	ln, err := l.ListenContext(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	server := httptest.NewServer(backend)
	gateway := newGateway(l, slots, map[string]string{"0": server.Listener.Addr().String()})
	go httppool.Serve(gateway, ln)
	t.Cleanup(func() {
		gateway.Close()
		<-l.Done()
		server.Close()
	})
	return "http://" + ln.Addr().String() + "/0/"
}

// status makes a request on a new connection, and returns 0 if it gets no answer in time.
func status(url string, timeout time.Duration) int {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	req, _ := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	resp, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(req)
	if err != nil {
		return 0
	}
	defer resp.Body.Close()
	io.Copy(io.Discard, resp.Body)
	return resp.StatusCode
}

func TestExcessIsRefusedWhileTheAdmittedRun(t *testing.T) {
	const slots, admitted, callers = 40, 18, 100
	arrived, finish := make(chan struct{}, callers), make(chan struct{})
	url := startGateway(t, slots, func(_ http.ResponseWriter, r *http.Request) {
		arrived <- struct{}{}
		select {
		case <-finish:
		case <-r.Context().Done():
		}
	})
	statuses := make(chan int, callers)
	for range callers {
		go func() { statuses <- status(url, 20*time.Second) }()
	}
	expect := func(n, want int) {
		for range n {
			if got := <-statuses; got != want {
				t.Fatalf("got status %d, want %d", got, want)
			}
		}
	}
	expect(callers-admitted, http.StatusServiceUnavailable)
	for range admitted {
		<-arrived
	}
	close(finish)
	expect(admitted, http.StatusOK)
}

// Capacity is what the slots allow, at two for each request. Callers arrive at random, and leave after a second.
func BenchmarkOverload(b *testing.B) {
	const slots, work, warmUp, window = 200, 250 * time.Millisecond, 2 * time.Second, 3 * time.Second
	capacity := slots / 2 / work.Seconds()
	for _, load := range []float64{2, 5} {
		b.Run(fmt.Sprintf("%gx", load), func(b *testing.B) {
			url := startGateway(b, slots, func(http.ResponseWriter, *http.Request) { time.Sleep(work/2 + rand.N(work)) })
			var callers sync.WaitGroup
			var good atomic.Int64
			began := time.Now()
			for due := time.Duration(0); due < warmUp+window; due += time.Duration(rand.ExpFloat64() / load / capacity * 1e9) {
				time.Sleep(due - time.Since(began))
				callers.Go(func() {
					if status(url, time.Second) == http.StatusOK && due >= warmUp {
						good.Add(1)
					}
				})
			}
			callers.Wait()
			b.ReportMetric(100*float64(good.Load())/window.Seconds()/capacity, "%capacity")
			b.ReportMetric(0, "ns/op")
		})
	}
}
