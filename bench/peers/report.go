package main

import (
	"fmt"
	"io"
	"maps"
	"math"
	"os"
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
	timePerOp: "time", rate: "rate", cpuPerOp: "CPU", p50: "p50", p99: "p99", worst: "worst", failed: "failed",
	dialsPerGrant: "dials per grant", bytesEach: "memory", goroutinesEach: "goroutines", peakSessions: "sessions", logins: "logins",
	floodRate: "other traffic", queuedLate: "queued late",
}

func init() {
	for _, load := range offeredLoads {
		units, headings[goodAt(load)] = append(units, goodAt(load)), fmt.Sprintf("at %g×", load)
	}
	for _, m := range mixes {
		units, headings[m.unit()] = append(units, m.unit()), m.name
	}
}

func printReport(out io.Writer, results []result, o options) {
	fmt.Fprintf(out, "%s.\nFigures are medians, with a 95%% confidence interval (the range, below six rounds).\n", machine())
	if o.Shrink > 1 {
		fmt.Fprintf(out, "Every size was divided by %d, so the titles and verdicts do not apply.\n", o.Shrink)
	}
	for _, r := range results {
		if o.markdown {
			fmt.Fprintf(out, "\n%s", r.markdown(o.settings, true))
			continue
		}
		fmt.Fprintf(out, "\n%s (%s)\n", r.title, r.name)
		printText(out, r.table(units))
		for _, line := range r.remarks(o.settings, true) {
			fmt.Fprintln(out, line)
		}
		if o.ListRuns {
			printRuns(out, r)
		}
	}
}

// printVerdicts is for those who tune berth. It is no part of the Markdown.
func printVerdicts(out io.Writer, results []result) {
	lines := [][]string{{"row", "figure", "measured", "target", "verdict"}}
	for _, r := range results {
		for _, t := range r.targets {
			lines = append(lines, append([]string{r.name}, r.judge(t).cells()...))
		}
	}
	if len(lines) > 1 {
		fmt.Fprintln(out, "\nTargets")
		printText(out, lines)
	}
}

// markdown returns the row as it stands in the manual.
func (r result) markdown(s settings, withRatios bool) string {
	var text strings.Builder
	fmt.Fprintf(&text, "### %s\n\n", r.title)
	// The time for an operation only repeats the rate.
	printMarkdown(&text, r.table(slices.DeleteFunc(slices.Clone(units), func(u unit) bool { return u == timePerOp })))
	return text.String() + strings.Join(r.remarks(s, withRatios), " ") + "\n"
}

// remarks are the lines below a row's table: its ratios, and how it was measured.
func (r result) remarks(s settings, withRatios bool) (lines []string) {
	for _, t := range r.targets {
		if o := r.judge(t); o.rival != "" && withRatios {
			lines = append(lines, fmt.Sprintf("%s over %s, %s: %s.", o.subject, o.rival, headings[o.unit], withSpread(o.Summary, formatRatio)))
		}
	}
	lines = append(lines, r.peakLine(), r.note, r.cutShortLine(), fmt.Sprintf("Row `%s`; rounds: %s.", r.name, r.method(s)))
	return slices.DeleteFunc(lines, func(line string) bool { return line == "" })
}

// method gives the number of rounds, and any flag that changed the contexts.
func (r result) method(s settings) string {
	rounds := strconv.Itoa(r.rounds(s.Rounds))
	switch {
	case s.Background:
		return rounds + ", with `context.Background()`"
	case s.Cancellable:
		return rounds + ", without deadlines"
	}
	return rounds
}

// table has a line for each contender, and a column for each unit that any has.
func (r result) table(columns []unit) [][]string {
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
	for _, u := range columns {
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
	case timePerOp, cpuPerOp, p50, p99, worst:
		return scaled(v, " ns", " µs", " ms", " s")
	case logins, peakSessions:
		return strconv.FormatFloat(v, 'f', 0, 64)
	case bytesEach:
		return scaled(v, " B", " kB", " MB")
	case failed, queuedLate:
		return scaled(v, "%")
	}
	if strings.HasSuffix(string(u), "/s") {
		return scaled(v, "/s", "k/s", "M/s")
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

var rivalModule = regexp.MustCompile(`puddle|go-redis|fasthttp`)

// machine names the hardware, Go, and the versions of the contenders.
func machine() string {
	parts := []string{runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH, fmt.Sprint("GOMAXPROCS ", runtime.GOMAXPROCS(0))}
	cpus, _ := os.ReadFile("/proc/cpuinfo") // only Linux has it
	if model := regexp.MustCompile(`model name\s*: (.*)`).FindSubmatch(cpus); model != nil {
		parts = append(parts, string(model[1]))
	}
	if build, ok := debug.ReadBuildInfo(); ok {
		for _, module := range build.Deps {
			if name := rivalModule.FindString(module.Path); name != "" {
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
