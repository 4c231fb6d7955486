package main

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/perf/benchfmt"

	"github.com/berth/berth/bench/servers"
)

func TestMain(m *testing.M) {
	if isRowProcess() {
		os.Exit(serveJob())
	}
	m.Run()
}

var tiny = settings{Rounds: 1, Shrink: 100, Time: 4 * time.Millisecond}

func mustRun(t *testing.T, err error) {
	t.Helper()
	if errors.Is(err, servers.ErrNotInstalled) && os.Getenv("CI") == "" {
		t.Skip(err)
	}
	if err != nil {
		t.Fatal(err)
	}
}

func TestEveryRowRunsAtATinySize(t *testing.T) {
	for _, r := range rows {
		t.Run(r.name, func(t *testing.T) {
			res, err := measureRow(t.Context(), r, tiny)
			mustRun(t, err)
			for _, c := range r.contenders {
				if samples := res.samples[c.name]; len(samples) != r.rounds(tiny.Rounds) || len(samples[0]) == 0 {
					t.Errorf("%s has samples %v", c.name, samples)
				}
			}
			for _, target := range r.targets {
				for _, name := range append([]string{target.subject}, target.rivals...) {
					if res.values(name, target.unit) == nil {
						t.Errorf("a target needs %s of %s, which was not measured", target.unit, name)
					}
				}
			}
			if r.doesIO && res.values(r.contenders[0].name, cpuPerOp) == nil {
				t.Error("the client's CPU time was not measured")
			}
			printReport(io.Discard, []result{res}, options{settings: settings{ListRuns: true}})
		})
	}
}

func TestOutputs(t *testing.T) {
	dir := t.TempDir()
	o := options{settings: tiny, rows: "single, pipeline", markdown: true, benchstat: filepath.Join(dir, "runs")}
	o.Rounds, o.Cancellable, o.CPUProfile = 2, true, filepath.Join(dir, "cpu")
	var out strings.Builder
	mustRun(t, run(t.Context(), o, &out, io.Discard))
	read := func(name string) []byte {
		data, err := os.ReadFile(filepath.Join(dir, name))
		if err != nil || len(data) == 0 {
			t.Fatalf("%s: %d bytes, error %v", name, len(data), err)
		}
		return data
	}
	read("cpu.single.prof")
	if !strings.Contains(out.String(), "berth Checkout over puddle, time: ") || strings.Contains(out.String(), "at most") {
		t.Errorf("want the ratios in the Markdown, and no targets:\n%s", &out)
	}
	var runs int
	for lines := benchfmt.NewReader(bytes.NewReader(read("runs")), "runs"); lines.Scan(); runs++ {
		if err, bad := lines.Result().(*benchfmt.SyntaxError); bad {
			t.Error(err)
		}
	}
	if want := o.Rounds * (5 + 6*noisyRounds); runs != want {
		t.Errorf("benchstat would read %d runs, want %d", runs, want)
	}
}

func TestUnknownRowIsNamed(t *testing.T) {
	err := run(t.Context(), options{settings: tiny, rows: "single,singel"}, io.Discard, io.Discard)
	if err == nil || !strings.Contains(err.Error(), `"singel"`) {
		t.Fatal(err)
	}
}

func TestBadFlagsAreNamedBeforeAnythingRuns(t *testing.T) {
	dir := t.TempDir()
	for want, spoil := range map[string]func(*options){
		"-rounds is 0":                func(o *options) { o.Rounds = 0 },
		"-shrink is -1":               func(o *options) { o.Shrink = -1 },
		"-time is 0s":                 func(o *options) { o.Time = 0 },
		"-contenders: no contender":   func(o *options) { o.Contenders = "nobody" },
		"-contenders: error":          func(o *options) { o.Contenders = "(" },
		"drop one":                    func(o *options) { o.Background, o.Cancellable = true, true },
		"drop -shrink":                func(o *options) { o.update = manual },
		"no place for the row single": func(o *options) { o.update, o.Shrink = "go.mod", 1 },
		"needs the row overload":      func(o *options) { o.overloadSVG = filepath.Join(dir, "chart") },
		"-update":                     func(o *options) { o.update, o.Shrink = filepath.Join(dir, "missing", "page"), 1 },
		"-benchstat":                  func(o *options) { o.rows, o.overloadSVG, o.benchstat = overloadRow, filepath.Join(dir, "chart"), dir },
	} {
		o, progress := options{settings: tiny, rows: "single"}, new(strings.Builder)
		spoil(&o)
		if err := run(t.Context(), o, io.Discard, progress); err == nil || !strings.Contains(err.Error(), want) || progress.Len() > 0 {
			t.Errorf("got error %v after %q, want %q at once", err, progress, want)
		}
	}
	if left, _ := os.ReadDir(dir); len(left) > 0 {
		t.Errorf("the checks left %v", left)
	}
}

func TestAStarvedCallerIsReported(t *testing.T) {
	// Caller 0 is served only once caller 1 has stopped, which ends its context.
	rival, j := make(chan context.Context, 1), job{settings: tiny}
	s, err := j.drive(2, func(c *caller) error {
		if c.id == 0 {
			<-(<-rival).Done()
		} else if len(rival) == 0 {
			rival <- c.ctx
		}
		return nil
	})
	r := result{row{contenders: []contender{{name: "unfair"}}}, map[string][]sample{"unfair": {s, {}}}}
	if line := r.cutShortLine(); err != nil || !strings.Contains(line, "unfair (1 of 2)") {
		t.Fatalf("got %q, error %v", line, err)
	}
}

func TestLatenessIsMeasuredAgainIfAWaiterQueuedLate(t *testing.T) {
	var runs int
	s, err := lateness{}.measure(job{settings: tiny}, nil, func(waiters []waiter) {
		runs++
		for i := range waiters {
			w := &waiters[i]
			w.answered, w.err = w.deadline, context.DeadlineExceeded
			if runs == 1 {
				w.queued = w.deadline
			}
		}
	})
	if err != nil || runs != 2 || s[queuedLate] != 0 {
		t.Fatalf("%d runs gave %v, error %v", runs, s, err)
	}
}

func TestVerdicts(t *testing.T) {
	r := result{samples: map[string][]sample{
		"berth": {{rate: 10}, {rate: 40}, {rate: 90}},
		"slow":  {{rate: 1}, {rate: 1}, {rate: 1}},
		"fast":  {{rate: 10}, {rate: 20}, {rate: 30}},
	}}
	for _, test := range []struct {
		target target
		center float64
		want   string
	}{
		{atLeast(1, rate, "berth", "slow", "fast"), 2, "holds"},
		{atLeast(1.5, rate, "berth", "fast"), 2, "holds, within noise"},
		{atLeast(2.5, rate, "berth", "fast"), 2, "MISSED, within noise"},
		{atLeast(4, rate, "berth", "fast"), 2, "MISSED"},
		{atMost(3, rate, "berth", "fast"), 2, "holds"},
		{atMost(3, rate, "berth", "fast", "slow"), 40, "MISSED"},
		{atMost(3, rate, "berth", "fast").withIntervalUnder(3), 2, "MISSED: the interval reaches 3.00"},
		{atMost(90, rate, "berth"), 40, "holds"},
		{atMost(89, rate, "berth"), 40, "MISSED"},
	} {
		if got := r.judge(test.target); got.verdict != test.want || math.Abs(got.Center-test.center) > 1e-9 {
			t.Errorf("%+v: %v, %q; want %v, %q", test.target, got.Center, got.verdict, test.center, test.want)
		}
	}
}

func TestPercentiles(t *testing.T) {
	var durations []time.Duration
	for d := time.Duration(200); d > 0; d-- {
		durations = append(durations, d)
	}
	s := sample{}
	if s.setPercentiles(durations); s[p50] != 100 || s[p99] != 198 || s[worst] != 200 {
		t.Fatal(s)
	}
}

func TestFailuresDoNotCountTowardsTheRate(t *testing.T) {
	refused := errors.New("refused")
	s, err := job{settings: tiny}.drive(2, func(*caller) error { return refused })
	if err != refused || s[rate] != 0 || s[failed] != 100 {
		t.Fatal(s, err)
	}
}

func TestContextsHaveDeadlinesAndEachRequestHasItsOwn(t *testing.T) {
	for _, test := range []struct {
		j                         job
		deadline, cancels, shared bool
	}{
		{job{settings: tiny}, true, true, true},
		{job{settings: tiny, doesIO: true}, true, true, false},
		{job{settings: settings{Time: tiny.Time, Cancellable: true}}, false, true, true},
		{job{settings: settings{Time: tiny.Time, Background: true}, doesIO: true}, false, false, true},
	} {
		var previous, last context.Context
		test.j.drive(1, func(c *caller) error {
			previous, last = last, c.ctx
			return nil
		})
		if _, deadline := last.Deadline(); deadline != test.deadline || (last.Done() != nil) != test.cancels || (previous == last) != test.shared {
			t.Errorf("%+v: got %v after %v", test, last, previous)
		}
	}
}

func TestChoosingContendersDropsTargetsThatNeedOthers(t *testing.T) {
	chosen, err := chooseRows("http,churn", "berth|fast")
	if err != nil || len(chosen) != 1 || len(chosen[0].contenders) != 3 || len(chosen[0].targets) != 2 || chosen[0].targets[0].rivals[0] != "fasthttp" {
		t.Fatalf("got %+v, error %v", chosen, err)
	}
}

const manual = "../../docs/performance.md"

func TestTheManualHasAPlaceForEveryRow(t *testing.T) {
	if err := checkPage(manual, rows); err != nil {
		t.Error(err)
	}
}

func TestUpdateReplacesOneRowAndKeepsTheRest(t *testing.T) {
	const before, after = "intro\n<!-- row ab -->\nkept\n<!-- end ab -->\n<!-- row a -->\n", "<!-- end a -->\noutro\n"
	file := filepath.Join(t.TempDir(), "page.md")
	r := result{row{name: "a", title: "Title", contenders: []contender{{name: "berth"}}}, map[string][]sample{"berth": {{rate: 2000, timePerOp: 5e5}}}}
	if err := errors.Join(os.WriteFile(file, []byte(before+"stale\n"+after), 0o600), updatePage(file, r, tiny)); err != nil {
		t.Fatal(err)
	}
	want := before + "### Title\n\n| contender | rate |\n|---|---|\n| berth | 2k/s |\n\nRow `a`; rounds: 1.\n" + after
	if got, _ := os.ReadFile(file); string(got) != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestUpdateReplacesOneRowsRatios(t *testing.T) {
	const before, after = "| kept | `ab`, 1 |\n", "| kept | `a-cancel` |\n\nRow `a` is |quick|\n"
	file := filepath.Join(t.TempDir(), "page.md")
	r := result{
		row{name: "a", title: "Work", contenders: []contender{{name: "berth"}}, targets: []target{atLeast(1, rate, "berth", "x"), atMost(1, p99, "berth", "x")}},
		map[string][]sample{"berth": {{rate: 2000, p99: 10}}, "x": {{rate: 1000, p99: 40}}},
	}
	if err := errors.Join(os.WriteFile(file, []byte(before+"| stale | `a`, 4 |\n|  | `a` |\n"+after), 0o600), updatePage(file, r, tiny)); err != nil {
		t.Fatal(err)
	}
	want := before + "| Work | rate: berth over x | 2.00 (2.00 to 2.00) | 2k/s, 1k/s | `a`, 1 |\n" +
		"|  | p99: berth over x | 0.25 (0.25 to 0.25) | 10 ns, 40 ns | `a`, 1 |\n" + after
	if got, _ := os.ReadFile(file); string(got) != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestFewestLogins(t *testing.T) {
	// With two slots, closing the least recently used session would make each of these a login.
	cycle := trace{warmUp: []int{0, 1}, queries: []int{2, 0, 1, 2, 0, 1}}
	for slots, want := range map[int]int{1: 6, 2: 3, 3: 1} {
		if got := cycle.fewestLogins(slots); got != want {
			t.Errorf("%d slots: %d logins, want %d", slots, got, want)
		}
	}
}
