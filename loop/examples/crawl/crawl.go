package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/berth/berth/loop"
	"github.com/berth/berth/loop/httppool"
)

type page struct {
	url    string
	status int
	size   int64
	err    error
}

// crawl prints a line for each URL, in the list's order, and then the pool's counts.
func crawl(ctx context.Context, l *loop.Loop, s settings, urls []string, out io.Writer) (failures int, err error) {
	// The loop keeps running after an interrupt, so that Stats can still be read.
	loopCtx, stopLoop := context.WithCancel(context.WithoutCancel(ctx))
	stopped := make(chan error, 1)
	go func() { stopped <- l.Run(loopCtx) }()

	client := httppool.NewClient(l)
	fetched := 0
	for p := range fetchAll(ctx, client, s, urls) {
		if p.err != nil {
			fmt.Fprintf(out, "ERR %10s  %s  %s\n", "-", printable(p.url), printable(p.err.Error()))
		} else {
			fetched++
			fmt.Fprintf(out, "%3d %10d  %s\n", p.status, p.size, printable(p.url))
		}
	}

	stats, err := l.Stats(loopCtx)
	stopLoop()
	if err := errors.Join(<-stopped, err); err != nil {
		return 0, err
	}
	fmt.Fprintf(out, "fetched %d of %d; connections: peak %d of %d, %d dialled, %d evicted\n",
		fetched, len(urls), stats.PeakOpen, s.connections, stats.Dials, stats.EvictedDirect)
	return len(urls) - fetched, nil
}

// fetchAll yields the pages in order. A slow one delays only the printing.
func fetchAll(ctx context.Context, client *http.Client, s settings, urls []string) iter.Seq[page] {
	results := make([]chan page, len(urls))
	for i := range results {
		results[i] = make(chan page, 1)
	}
	// All the workers may be in line for one host, and its pauses are no fault of a URL.
	timeout := max(s.timeout, s.timeout+time.Duration(s.workers)*s.delay)
	go func() {
		busy := make(chan struct{}, s.workers)
		for _, i := range startOrder(urls, s.delay > 0) {
			if busy <- struct{}{}; ctx.Err() != nil {
				close(results[i])
				<-busy
				continue
			}
			go func() {
				results[i] <- fetch(ctx, client, urls[i], timeout)
				<-busy
			}()
		}
	}()
	return func(yield func(page) bool) {
		for _, result := range results {
			if p, started := <-result; started && !yield(p) {
				return
			}
		}
	}
}

// startOrder returns the indexes of urls. Taking the hosts in turn fills one's pause with work for the others.
func startOrder(urls []string, hostsInTurn bool) []int {
	order, round, met := make([]int, len(urls)), make([]int, len(urls)), map[string]int{}
	for i, target := range urls {
		order[i] = i
		if u, err := url.Parse(target); err == nil && hostsInTurn {
			round[i] = met[u.Host]
			met[u.Host]++
		}
	}
	slices.SortStableFunc(order, func(a, b int) int { return round[a] - round[b] })
	return order
}

func fetch(ctx context.Context, client *http.Client, target string, timeout time.Duration) page {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, target, nil)
	if err != nil {
		return page{url: target, err: err}
	}
	p := page{url: target}
	if _, secret := req.URL.User.Password(); secret {
		p.url = req.URL.Redacted()
	}
	resp, err := client.Do(req)
	if failure, ok := errors.AsType[*url.Error](err); ok {
		p.err = failure.Err // url.Error's own text would repeat the URL
		return p
	}
	defer resp.Body.Close()
	p.status = resp.StatusCode
	p.size, p.err = io.Copy(io.Discard, resp.Body)
	return p
}

// printable quotes text that holds control characters, which a terminal would obey.
func printable(s string) string {
	if strings.ContainsFunc(s, func(r rune) bool { return !strconv.IsPrint(r) }) {
		return strconv.Quote(s)
	}
	return strings.ToValidUTF8(s, "?")
}
