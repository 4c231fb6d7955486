// Peers measures berth beside puddle, database/sql, go-redis and net/http.
//
//	go run -C bench/peers . [flags]
//
// Each row of the comparison runs in a new process, against a server in another.
// Its contenders take turns within each round, so a ratio compares neighbouring
// runs. It needs redis-server and nginx. It exits non-zero if a row could not be
// measured, but not for a missed target.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"
)

// settings say how to measure. They travel to each row's process as JSON.
type settings struct {
	Rounds, Shrink int
	Time           time.Duration
	Cancellable    bool
	CPUProfile     string
}

type options struct {
	settings
	rows, svg, benchstat string
	markdown             bool
}

func main() {
	if isRowProcess() {
		os.Exit(serveJob())
	}
	var o options
	flag.StringVar(&o.rows, "rows", "", "comma-separated `names` of the rows to run (default all): "+rowNames())
	flag.IntVar(&o.Rounds, "rounds", 6, "runs of each contender; the scale and churn rows get half as many, and the noisiest six times")
	flag.DurationVar(&o.Time, "time", 250*time.Millisecond, "how long a run counts operations")
	flag.IntVar(&o.Shrink, "shrink", 1, "divide every size by this, for a quick check")
	flag.BoolVar(&o.Cancellable, "cancellable", false, "give each caller a context that can be cancelled, in place of context.Background")
	flag.BoolVar(&o.markdown, "markdown", false, "print Markdown")
	flag.StringVar(&o.svg, "svg", "", "draw the ratios in `file`, such as ../../docs/performance.svg")
	flag.StringVar(&o.benchstat, "benchstat", "", "write every run to `file`, for benchstat -col /contender")
	flag.StringVar(&o.CPUProfile, "cpuprofile", "", "write `prefix`.ROW.prof; pick a contender with pprof -tagfocus contender=berth")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	err := fmt.Errorf("unexpected argument %q; choose rows with -rows", flag.Arg(0))
	if flag.NArg() == 0 {
		err = run(ctx, o, os.Stdout, os.Stderr)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "peers:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, o options, out, progress io.Writer) error {
	if err := o.check(); err != nil {
		return err
	}
	chosen, err := chooseRows(o.rows)
	if err != nil {
		return err
	}
	var results []result
	var errs []error
	for i, r := range chosen {
		fmt.Fprintf(progress, "[%d/%d] %s ", i+1, len(chosen), r.name)
		began := time.Now()
		res, err := measureRow(ctx, r, o.settings)
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if err != nil {
			fmt.Fprintln(progress, "failed")
			errs = append(errs, fmt.Errorf("%s: %w", r.name, err))
			continue
		}
		fmt.Fprintf(progress, "took %.1fs\n", time.Since(began).Seconds())
		results = append(results, res)
	}
	if len(results) == 0 {
		return errors.Join(errs...)
	}
	printReport(out, results, o)
	if o.svg != "" {
		errs = append(errs, os.WriteFile(o.svg, chart(results), 0o666))
	}
	if o.benchstat != "" {
		errs = append(errs, os.WriteFile(o.benchstat, benchmarkLines(results), 0o666))
	}
	return errors.Join(errs...)
}

// check finds what would otherwise show only after minutes of measuring.
func (o options) check() error {
	switch {
	case o.Rounds < 1:
		return fmt.Errorf("-rounds is %d; use 1 or more", o.Rounds)
	case o.Shrink < 1:
		return fmt.Errorf("-shrink is %d; use 1 or more", o.Shrink)
	case o.Time < time.Millisecond:
		return fmt.Errorf("-time is %v; use 1ms or more", o.Time)
	}
	return errors.Join(checkOutput("-svg", o.svg), checkOutput("-benchstat", o.benchstat))
}

// checkOutput makes sure that file can be written, and leaves it as it was.
func checkOutput(flagName, file string) error {
	if file == "" {
		return nil
	}
	if _, err := os.Lstat(file); errors.Is(err, os.ErrNotExist) {
		defer os.Remove(file)
	}
	f, err := os.OpenFile(file, os.O_WRONLY|os.O_CREATE, 0o666)
	if err != nil {
		return fmt.Errorf("%s: %w", flagName, err)
	}
	return f.Close()
}

func chooseRows(names string) ([]row, error) {
	if names == "" {
		return rows, nil
	}
	var chosen []row
	for name := range strings.SplitSeq(names, ",") {
		i := slices.IndexFunc(rows, func(r row) bool { return r.name == strings.TrimSpace(name) })
		if i < 0 {
			return nil, fmt.Errorf("no row is named %q; the rows are %s", name, rowNames())
		}
		chosen = append(chosen, rows[i])
	}
	return chosen, nil
}

func rowNames() string {
	var names []string
	for _, r := range rows {
		names = append(names, r.name)
	}
	return strings.Join(names, ", ")
}
