package loop_test

import (
	"strings"
	"testing"
	"time"

	"github.com/berth/berth/loop"
)

func TestSetMaxLeasesServesWaitersThroughAnEndedLease(t *testing.T) {
	r := start(t, capped(1), echoServer(t).forAll(), withLink(func(link *loop.Link) { link.MaxLeases = 2 }))
	ended := r.checkout("a")
	ended.Release()
	r.hold("a", 2)
	third := r.ask("a")
	r.stillWaiting(third)
	check(t, ended.SetMaxLeases(3))
	r.granted(third)
	equal(t, "0 is refused", ended.SetMaxLeases(0) != nil, true)
}

func TestSetMaxLeasesRefusesAnUnsharedConnection(t *testing.T) {
	r := start(t, capped(1), echoServer(t).forAll())
	equal(t, "refused", r.checkout("a").SetMaxLeases(2) != nil, true)
}

func TestAConnectionsOwnIdleTimeout(t *testing.T) {
	recordEvents(t)
	r := start(t, capped(2), echoServer(t).forAll(), withLink(func(link *loop.Link) {
		if link.Peer == "by link" {
			link.IdleTimeout = time.Millisecond
		}
	}))
	r.closes(r.use("by link"), loop.ReasonIdleTimeout)
	c := r.checkout("by lease")
	c.SetIdleTimeout(time.Millisecond)
	c.Release()
	r.closes(c.ID(), loop.ReasonIdleTimeout)
}

func TestALeakNamesTheCallerBeyondTheAdapter(t *testing.T) {
	recordEvents(t)
	for _, leakAfter := range []time.Duration{0, time.Hour} {
		cfg := capped(1)
		cfg.LeakAfter = leakAfter
		r := start(t, cfg, echoServer(t).forAll())
		c := r.checkout("a")
		c.SetCaller("github.com/berth/berth/loop_test")
		c.ReportLeak()
		if site := r.next(loop.EventLeak).Site; !strings.Contains(site, "testing/testing.go") {
			t.Error("the site is", site)
		}
		c.Release()
		c.ReportLeak()
		equal(t, "leaks", r.stats().Leaks, 1)
	}
}
