package clients

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gocolly/colly/v2"

	"github.com/berth/berth/loop/httppool"
)

func TestCollyCrawlsPastMoreMuteHostsThanSlots(t *testing.T) {
	const slots, muteHosts, liveHosts = 2, 4, 12
	var index strings.Builder
	for i := range muteHosts + liveHosts {
		handler := func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "<html><h1>page</h1>") }
		if i < muteHosts {
			handler = func(_ http.ResponseWriter, req *http.Request) { <-req.Context().Done() }
		}
		fmt.Fprintf(&index, `<a href="%s">link</a>`, serve(t, handler))
	}

	l, crawler := startLoop(t, slots), colly.NewCollector(colly.Async())
	crawler.SetRequestTimeout(time.Minute)
	crawler.WithTransport(httppool.NewTransport(l, httppool.WithSettings(&http.Transport{ResponseHeaderTimeout: time.Second})))
	var pages, timeouts atomic.Int32
	crawler.OnHTML("a", func(e *colly.HTMLElement) { e.Request.Visit(e.Attr("href")) })
	crawler.OnHTML("h1", func(*colly.HTMLElement) { pages.Add(1) })
	crawler.OnError(func(_ *colly.Response, err error) {
		if timeouts.Add(1); !os.IsTimeout(err) || !strings.Contains(err.Error(), "timeout awaiting response headers") {
			t.Error(err)
		}
	})
	check(t, crawler.Visit(serve(t, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "<html>", index.String()) })))
	crawler.Wait()
	if peak := stats(t, l).PeakOpen; pages.Load() != liveHosts || timeouts.Load() != muteHosts || peak > slots {
		t.Errorf("%d pages and %d timeouts, on up to %d connections", pages.Load(), timeouts.Load(), peak)
	}
}
