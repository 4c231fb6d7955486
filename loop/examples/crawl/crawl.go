package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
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

	client := &http.Client{Transport: httppool.NewTransport(l)}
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
func fetchAll(ctx context.Context, client *http.Client, s settings, urls []string) <-chan page {
	pending := make(chan chan page, len(urls))
	go func() {
		defer close(pending)
		busy := make(chan struct{}, s.workers)
		for _, target := range urls {
			if busy <- struct{}{}; ctx.Err() != nil {
				return
			}
			result := make(chan page, 1)
			pending <- result
			go func() {
				result <- fetch(ctx, client, target, s.timeout)
				<-busy
			}()
		}
	}()
	pages := make(chan page)
	go func() {
		defer close(pages)
		for result := range pending {
			pages <- <-result
		}
	}()
	return pages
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
