package inspect

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/berth/berth/loop"
	"github.com/berth/berth/loop/httppool"
	"github.com/berth/berth/loop/internal/looptest"
)

func notes(f finding) string { return fmt.Sprint(f.Examples) }

func TestARefusingPeerIsNamedBetweenItsCheckouts(t *testing.T) {
	t.Parallel()
	addr, cfg := looptest.RefusingAddr(t), loop.DefaultConfig()
	cfg.RetryBackoff = 0
	resolver := loop.WithResolver(func(context.Context, string) (loop.Contact, error) { return loop.Contact{Addrs: []string{addr}}, nil })
	for way, ask := range map[string]func(*loop.Loop) error{
		"by name":     func(l *loop.Loop) error { _, err := l.Checkout(t.Context(), addr); return err },
		"resolved":    func(l *loop.Loop) error { _, err := l.Checkout(t.Context(), addr); return err },
		"DialContext": func(l *loop.Loop) error { _, err := l.DialContext(t.Context(), "tcp", addr); return err },
	} {
		l := looptest.Start(t, cfg, map[string]loop.Option{"resolved": resolver}[way])
		if ask(l) == nil {
			t.Fatalf("%s: the peer answered", way)
		}
		first := getReport(t, l, "").Diagnosis[0]
		wantIn(t, way+" "+first.Level+" "+first.Rule+notes(first), "problem failing_peers", addr, "refused")
		wantIn(t, get(t.Context(), t, l, "peer="+url.QueryEscape(addr), http.StatusOK), "connection refused")
	}
}

func TestAPeerThatFailedOnceIsShownAsRecovered(t *testing.T) {
	t.Parallel()
	ln := looptest.Must(net.Listen("tcp", "127.0.0.1:0"))
	defer ln.Close()
	addrs := make(chan string, 2)
	addrs <- looptest.RefusingAddr(t)
	addrs <- ln.Addr().String()
	l := looptest.Start(t, loop.DefaultConfig())
	looptest.Must(l.Connect(t.Context(), "db", loop.Contact{Dial: func(ctx context.Context) (loop.Link, error) {
		conn, err := l.DialContext(ctx, "tcp", <-addrs)
		return loop.Link{Conn: conn}, err
	}}))
	first := getReport(t, l, "").Diagnosis[0]
	wantIn(t, first.Level+" "+first.Rule+notes(first), "warning recovered_peers", "db once, ", "refused")
}

func TestEachLineThatLeaksIsNamed(t *testing.T) {
	t.Parallel()
	cfg := loop.DefaultConfig()
	l := running(t, cfg, "old", "old", "old", "old")
	cfg.LeakAfter = time.Millisecond
	check(t, l.Reconfigure(t.Context(), cfg))
	for range 4 {
		looptest.Must(l.Checkout(t.Context(), "a"))
	}
	looptest.Must(l.Checkout(t.Context(), "a"))
	dropped := looptest.Must(l.Checkout(t.Context(), "b"))
	dropped.ReportLeak()
	dropped.Close()
	looptest.Until(t, "all are reported", func() bool { return looptest.Stats(t, l).Leaks == 10 })
	f := awaitRule(t, l, "leaks")
	if len(f.Examples) != 4 || strings.Count(notes(f), "outage_test.go:") != 3 || f.Examples[3].Peer != "old" {
		t.Errorf("the examples are %v", f.Examples)
	}
}

func TestALeaseThatIsMeantToLastIsNoLeak(t *testing.T) {
	t.Parallel()
	cfg := loop.DefaultConfig()
	cfg.LeakAfter = time.Hour
	l := running(t, cfg)
	looptest.Must(l.Checkout(t.Context(), "subscription")).ExpectLong()
	looptest.Equal(t, "the rule", getReport(t, l, "").Diagnosis[0].Rule, "ok")
}

func TestADrainNamesTheLeasesThatItAwaits(t *testing.T) {
	t.Parallel()
	l := running(t, loop.DefaultConfig(), "slow")
	go l.Drain(t.Context())
	wantIn(t, notes(awaitRule(t, l, "draining")), "slow held for")
}

func TestClientsThatAreShutOutAreAProblem(t *testing.T) {
	t.Parallel()
	cfg := loop.DefaultConfig()
	cfg.MaxInbound = 1
	l := running(t, cfg)
	ln := looptest.Must(l.ListenContext(t.Context(), "tcp", "127.0.0.1:0"))
	defer looptest.Must(net.Dial("tcp", ln.Addr().String())).Close()
	defer looptest.Must(ln.Accept()).Close()
	looptest.Equal(t, "the level", awaitRule(t, l, "inbound_full").Level, levelWarning)
	defer looptest.Must(net.Dial("tcp", ln.Addr().String())).Close()
	looptest.Until(t, "it is a problem", func() bool { return awaitRule(t, l, "inbound_full").Level == levelProblem })
}

func TestAHogIsNamedWithItsCure(t *testing.T) {
	t.Parallel()
	l := running(t, looptest.Capped(4), "hog", "hog", "hog", "hog")
	go l.Checkout(t.Context(), "victim")
	f := awaitRule(t, l, "slots_one_peer")
	wantIn(t, f.Advice+notes(f), "max_per_peer", "{hog holds 4 slots", "{victim 1 waiter")
}

func TestNestedRequestsAreNamedWithTheirCure(t *testing.T) {
	t.Parallel()
	cfg := looptest.Capped(20)
	cfg.Classes = map[string]loop.ClassConfig{"<db>": {Match: []string{"*"}, Max: 4}}
	l := running(t, cfg, "a", "b", "c", "d")
	for range 4 {
		go l.Checkout(t.Context(), "inner")
	}
	f := awaitRule(t, l, "deadlock")
	wantIn(t, f.Title+f.Advice+notes(f), "class <db>", "a class of their own", "{inner 4 waiters")
	wantIn(t, get(t.Context(), t, l, "", http.StatusOK), "&lt;db&gt;</td>", "max 4", "class_limit</span>")
}

func TestAHealthyServerAndItsClientsShowNoTrouble(t *testing.T) {
	t.Parallel()
	l := looptest.Start(t, loop.DefaultConfig())
	ln := looptest.Must(l.ListenContext(t.Context(), "tcp", "127.0.0.1:0"))
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "hello") })}
	go httppool.Serve(server, ln)
	defer server.Close()
	for _, client := range []*http.Client{httppool.NewClient(l), {Transport: new(http.Transport)}, {Transport: &http.Transport{DisableKeepAlives: true}}} {
		for range 5 {
			resp := looptest.Must(client.Get("http://" + ln.Addr().String()))
			looptest.Must(io.ReadAll(resp.Body))
			resp.Body.Close()
		}
		client.CloseIdleConnections()
	}
	looptest.Until(t, "all have closed", func() bool { return looptest.Stats(t, l).Open == 0 })
	if findings := getReport(t, l, "").Diagnosis; findings[0].Rule != "ok" {
		t.Errorf("%+v", findings)
	}
}
