package inspect

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/berth/berth/loop"
	"github.com/berth/berth/loop/internal/looptest"
)

var check = looptest.Check

// newLoop returns a loop that is not running. Peers with "down" in their name fail to resolve.
func newLoop(t *testing.T, cfg loop.Config) *loop.Loop {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	t.Cleanup(func() { ln.Close() })
	l, err := loop.New(cfg, loop.WithResolver(func(_ context.Context, peer string) (loop.Contact, error) {
		if strings.Contains(peer, "down") {
			return loop.Contact{}, fmt.Errorf("no <b>route</b> to %s", peer)
		}
		return loop.Contact{Addrs: []string{ln.Addr().String()}}, nil
	}))
	check(t, err)
	return l
}

func running(t *testing.T, cfg loop.Config, leased ...string) *loop.Loop {
	l := newLoop(t, cfg)
	looptest.Run(t, l)
	for _, peer := range leased {
		_, err := l.Checkout(t.Context(), peer)
		check(t, err)
	}
	return l
}

func get(ctx context.Context, t *testing.T, l *loop.Loop, query string, wantStatus int) string {
	t.Helper()
	w := httptest.NewRecorder()
	Handler(l).ServeHTTP(w, httptest.NewRequestWithContext(ctx, http.MethodGet, "/any/path?"+query, nil))
	if w.Code != wantStatus {
		t.Fatalf("?%s: got status %d, want %d\n%s", query, w.Code, wantStatus, w.Body)
	}
	return w.Body.String()
}

func getReport(t *testing.T, l *loop.Loop, query string) (r report) {
	t.Helper()
	check(t, json.Unmarshal([]byte(get(t.Context(), t, l, "format=json&"+query, http.StatusOK)), &r))
	return r
}

// awaitRule polls, since no event announces a finding.
func awaitRule(t *testing.T, l *loop.Loop, rule string) finding {
	t.Helper()
	for deadline := time.Now().Add(20 * time.Second); ; time.Sleep(5 * time.Millisecond) {
		findings := getReport(t, l, "").Diagnosis
		for _, f := range findings {
			if f.Rule == rule {
				return f
			}
		}
		if time.Now().After(deadline) {
			t.Fatalf("no %s in %+v", rule, findings)
		}
	}
}

func wantIn(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from\n%s", part, text)
		}
	}
}

func TestMain(m *testing.M) { looptest.Main(m) }

func TestAQueryChoosesTheTablesButNotTheBar(t *testing.T) {
	l := running(t, loop.DefaultConfig(), "apple", "pear", "pear", "Pineapple")
	for query, want := range map[string]string{
		"":                     "pear Pineapple apple of 3; apple pear pear Pineapple of 4",
		"top=1":                "pear of 3; apple of 4",
		"sort=lease_age&top=2": "apple pear of 3; apple pear of 4",
		"q=pIN":                "Pineapple of 1; Pineapple of 1",
		"q=apple&leases=peer":  "Pineapple apple of 2; Pineapple apple of 2",
		"peer=apple":           "apple of 1; apple of 1",
		"peer=plum":            "of 0; of 0",
	} {
		r, got := getReport(t, l, query), ""
		for _, p := range r.Peers {
			got += p.Name + " "
		}
		got += fmt.Sprintf("of %d; ", r.MatchedPeers)
		for _, l := range r.Leases {
			got += l.Peer + " "
		}
		if got += fmt.Sprint("of ", r.MatchedLeases); got != want {
			t.Errorf("?%s: got %q, want %q", query, got, want)
		}
		if got := fmt.Sprint(r.Slots, r.Recent.Served); got != "[{{leased direct} 4}] 4" {
			t.Errorf("?%s: the slots and the served are %s", query, got)
		}
		get(t.Context(), t, l, query, http.StatusOK)
	}
}

func TestPasswordsStayHiddenAndErrorsStayText(t *testing.T) {
	const up, down = "pg://app:hunter2@up/db", "host=down password=hunter2"
	cfg := loop.DefaultConfig()
	cfg.RetryBackoff, cfg.LeakAfter = time.Minute, time.Millisecond
	l := running(t, cfg, up)
	go l.Checkout(t.Context(), down)
	awaitRule(t, l, "failing_peers")
	wantIn(t, awaitRule(t, l, "leaks").Examples[0].Note, "inspect/inspect_test.go:")

	for _, query := range []string{"", "peer=" + url.QueryEscape("pg://app:xxxxx@up/db"), "peer=" + url.QueryEscape("host=down password=xxxxx")} {
		for _, format := range []string{"html", "json"} {
			text := get(t.Context(), t, l, query+"&format="+format, http.StatusOK)
			if strings.Contains(text, "hunter2") || strings.Contains(text, "<b>route") || strings.Contains(text, "holds nothing") {
				t.Errorf("?%s as %s:\n%s", query, format, text)
			}
		}
	}
	wantIn(t, get(t.Context(), t, l, "", http.StatusOK), "no &lt;b&gt;route&lt;/b&gt; to host=down password=xxxxx")
	for _, guess := range []string{"q=hunter", "peer=" + url.QueryEscape(up)} {
		if n := getReport(t, l, guess).MatchedPeers; n != 0 {
			t.Errorf("?%s matched %d peers", guess, n)
		}
	}
}

func TestAFullPoolIsDiagnosed(t *testing.T) {
	cfg := loop.DefaultConfig()
	cfg.MaxConnections = 2
	l := running(t, cfg, "a", "b")
	awaitRule(t, l, "ok")
	ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
	defer cancel()
	if _, err := l.Checkout(ctx, "c"); err == nil {
		t.Fatal("a full pool gave a lease")
	}
	awaitRule(t, l, "cap_too_small")
	wantIn(t, get(t.Context(), t, l, "", http.StatusOK), "The cap is too small", "2 of 2 slots in use", "a slot in a full pool", "99th percentile ")
}

func TestALoopThatCannotAnswerIsExplained(t *testing.T) {
	l := newLoop(t, loop.DefaultConfig())
	hurried, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	wantIn(t, get(hurried, t, l, "", http.StatusServiceUnavailable), "very busy, or Run has not been called")
	check(t, l.Run(hurried))
	wantIn(t, get(t.Context(), t, l, "", http.StatusServiceUnavailable), "The loop has stopped")
	wantIn(t, get(t.Context(), t, l, "format=json", http.StatusServiceUnavailable), `"error": "the loop has stopped`)
}

func TestBadRequestsAreRefusedWithTheCause(t *testing.T) {
	l := running(t, loop.DefaultConfig())
	for query, want := range map[string]string{
		"sort=size": "lease_age, name, slots", "leases=x": "age, peer, site", "format=xml": "html, json",
		"top=0": "from 1 to 1000", "top=1001": "from 1 to 1000", "top=many&format=json": `"error"`,
		"q=100%": "invalid URL escape", "format=json&peer=a;b": `"error"`,
	} {
		wantIn(t, get(t.Context(), t, l, query, http.StatusBadRequest), want)
	}
	w := httptest.NewRecorder()
	Handler(l).ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/", nil))
	if w.Code != http.StatusMethodNotAllowed {
		t.Errorf("a POST got status %d", w.Code)
	}
}

func TestFormats(t *testing.T) {
	got := fmt.Sprint([]string{
		number(1234567), number(999), rate(0.2), rate(9.96), rate(1234.5), visible("a\u202eb\n"), shortSite("/src/app/db.go:7"),
		duration(1500 * time.Microsecond), duration(59990 * time.Millisecond), duration(time.Minute), duration(70 * time.Second), duration(26 * time.Hour),
	})
	if want := `[1,234,567 999 0.2/s 10/s 1,235/s a\u202eb\n app/db.go:7 1 ms 59.9 s 1 min 1 min 10 s 26 h]`; got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}
