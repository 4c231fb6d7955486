package main

import (
	"fmt"
	"io"
	"maps"
	"math"
	"os"
	"path"
	"regexp"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"

	"golang.org/x/perf/benchmath"
)

var headings = map[unit]string{
	timePerOp: "time", rate: "rate", p50: "p50", p99: "p99", worst: "worst", failed: "failed",
	dialsPerGrant: "dials per grant", bytesEach: "memory", goroutinesEach: "goroutines",
	floodRate: "other traffic", queuedLate: "queued late",
}

func printReport(out io.Writer, results []result, o options) {
	printTable, heading := printText, "\n%s\n"
	if o.markdown {
		printTable, heading = printMarkdown, "\n### %s\n\n"
	}
	fmt.Fprintf(out, "%s.\nRounds: %d, halved for the scale and churn rows, and %d times as many for the noisiest. Figures are medians, with a 95%% confidence interval (the range, below six rounds).\n", machine(), o.Rounds, noisyRounds)
	if o.Shrink > 1 {
		fmt.Fprintf(out, "Every size was divided by %d, so the titles and verdicts do not apply.\n", o.Shrink)
	}
	if o.Cancellable {
		fmt.Fprintln(out, "Callers had contexts that can be cancelled.")
	}
	targets := [][]string{{"Work", "Figure", "Measured", "Target", "Verdict"}}
	for _, r := range results {
		fmt.Fprintf(out, heading, r.title+" ("+r.name+")")
		printTable(out, r.table())
		for _, line := range []string{r.note, r.peakLine(), r.cutShortLine()} {
			if line != "" {
				fmt.Fprintln(out, line)
			}
		}
		work := r.name
		if o.markdown {
			work = r.title
		}
		for _, t := range r.targets {
			targets, work = append(targets, append([]string{work}, r.judge(t).cells()...)), ""
		}
	}
	if len(targets) > 1 {
		fmt.Fprintf(out, heading, "Targets")
		printTable(out, targets)
	}
}

// table has a line for each contender, and a column for each unit that any has.
func (r result) table() [][]string {
	lines := [][]string{{"contender"}}
	for _, c := range r.contenders {
		lines = append(lines, []string{c.name})
	}
	addColumn := func(heading string, cell func(contender string) string) {
		lines[0] = append(lines[0], heading)
		for i, c := range r.contenders {
			lines[i+1] = append(lines[i+1], cell(c.name))
		}
	}
	first := r.contenders[0].name
	for _, u := range units {
		if !slices.ContainsFunc(r.contenders, func(c contender) bool { return r.values(c.name, u) != nil }) {
			continue
		}
		addColumn(headings[u], func(contender string) string {
			values := r.values(contender, u)
			if values == nil {
				return "-"
			}
			s := summarize(values)
			if len(values) > 1 && (u == rate || u == p99) {
				return u.format(s.Center) + " ±" + s.PctRangeString()
			}
			return u.format(s.Center)
		})
	}
	if r.values(first, rate) != nil && len(r.targets) > 0 {
		addColumn(first+"'s rate over this", func(contender string) string {
			if contender == first {
				return "-"
			}
			return withSpread(r.ratio(rate, first, contender), formatRatio)
		})
	}
	return lines
}

func (r result) peakLine() string {
	if r.peak == "" {
		return ""
	}
	top := r.best(rate, slices.Sorted(maps.Keys(r.samples)), true)
	return fmt.Sprintf("%s %s, with %s.", r.peak, withSpread(summarize(r.values(top, rate)), rate.format), top)
}

func (r result) cutShortLine() string {
	var runs []string
	for _, c := range r.contenders {
		if n := len(r.values(c.name, cutShort)); n > 0 {
			runs = append(runs, fmt.Sprintf("%s (%d of %d)", c.name, n, len(r.samples[c.name])))
		}
	}
	if runs == nil {
		return ""
	}
	return "Some runs ended before their longest waits, so p99 and worst may be too low; raise -time: " + strings.Join(runs, "; ") + "."
}

func (o outcome) cells() []string {
	figure, format, bound := headings[o.unit]+", "+o.subject, o.unit.format, "at most "
	if o.rival != "" {
		figure, format = figure+" over "+o.rival, formatRatio
	}
	if o.isFloor {
		bound = "at least "
	}
	return []string{figure, withSpread(o.Summary, format), bound + format(o.limit), o.verdict}
}

func withSpread(s benchmath.Summary, format func(float64) string) string {
	return fmt.Sprintf("%s (%s to %s)", format(s.Center), format(s.Lo), format(s.Hi))
}

func formatRatio(v float64) string { return strconv.FormatFloat(v, 'f', 2, 64) }

func (u unit) format(v float64) string {
	switch u {
	case timePerOp, p50, p99, worst:
		return scaled(v, " ns", " µs", " ms", " s")
	case rate, floodRate:
		return scaled(v, "/s", "k/s", "M/s")
	case bytesEach:
		return scaled(v, " B", " kB", " MB")
	case failed, queuedLate:
		return scaled(v, "%")
	}
	return scaled(v, "")
}

// scaled gives three digits, with the suffix for the power of 1,000.
func scaled(v float64, suffixes ...string) string {
	for len(suffixes) > 1 && math.Abs(v) >= 999.5 {
		v, suffixes = v/1000, suffixes[1:]
	}
	return strconv.FormatFloat(v, 'g', 3, 64) + suffixes[0]
}

func printText(out io.Writer, lines [][]string) {
	columns := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, cells := range lines {
		fmt.Fprintln(columns, "  "+strings.Join(cells, "\t"))
	}
	columns.Flush()
}

func printMarkdown(out io.Writer, lines [][]string) {
	for i, cells := range lines {
		fmt.Fprintln(out, "|", strings.Join(cells, " | "), "|")
		if i == 0 {
			fmt.Fprintln(out, strings.Repeat("|---", len(cells))+"|")
		}
	}
	fmt.Fprintln(out)
}

// machine names the hardware, Go, and the versions of the contenders.
func machine() string {
	parts := []string{runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH, fmt.Sprint("GOMAXPROCS ", runtime.GOMAXPROCS(0))}
	cpus, _ := os.ReadFile("/proc/cpuinfo") // only Linux has it
	if model := regexp.MustCompile(`model name\s*: (.*)`).FindSubmatch(cpus); model != nil {
		parts = append(parts, string(model[1]))
	}
	if build, ok := debug.ReadBuildInfo(); ok {
		for _, module := range build.Deps {
			if name := path.Base(path.Dir(module.Path)); name == "puddle" || name == "go-redis" {
				parts = append(parts, name+" "+module.Version)
			}
		}
	}
	return strings.Join(parts, ", ")
}

// benchmarkLines returns every run in the format of go test -bench.
func benchmarkLines(results []result) []byte {
	text := fmt.Appendf(nil, "goos: %s\ngoarch: %s\nmachine: %s\n", runtime.GOOS, runtime.GOARCH, machine())
	oneWord := strings.NewReplacer(", ", "_", " ", "_", "/", "_")
	for _, r := range results {
		for _, c := range r.contenders {
			for _, s := range r.samples[c.name] {
				text = fmt.Appendf(text, "BenchmarkPeers/row=%s/contender=%s-%d 1", r.name, oneWord.Replace(c.name), runtime.GOMAXPROCS(0))
				for _, u := range units {
					if v, ok := s[u]; ok {
						text = fmt.Appendf(text, " %g %s", v, u)
					}
				}
				text = append(text, '\n')
			}
		}
	}
	return text
}
