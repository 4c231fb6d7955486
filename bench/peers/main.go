// Peers measures berth beside puddle, database/sql, go-redis, net/http and
// fasthttp.
//
//	go run -C bench/peers . [flags]
//
// Each row of the comparison runs in a new process, against a server in another.
// Its contenders take turns within each round, so a ratio compares neighbouring
// runs. It needs redis-server, nginx, PostgreSQL, PgBouncer and mongod. It exits
// non-zero if a row could not be measured, but not for a missed target.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"
)

// settings say how to measure. They travel to each row's process as JSON.
type settings struct {
	Rounds, Shrink          int
	Time                    time.Duration
	Background, Cancellable bool
	ListRuns                bool
	Contenders              string
	CPUProfile              string
}

type options struct {
	settings
	rows, overloadSVG, serviceSVG, update, benchstat string
	markdown                                         bool
}

func main() {
	if isRowProcess() {
		os.Exit(serveJob())
	}
	var o options
	flag.StringVar(&o.rows, "rows", "", "comma-separated `names` of the rows to run (default all): "+rowNames())
	flag.IntVar(&o.Rounds, "rounds", 3, "runs of each contender; the longest rows get half as many, the noisiest four times, and overload and service one")
	flag.DurationVar(&o.Time, "time", 250*time.Millisecond, "how long a run counts operations")
	flag.IntVar(&o.Shrink, "shrink", 1, "divide every size by this, for a quick check")
	flag.StringVar(&o.Contenders, "contenders", "", "run only the contenders whose names match this `regexp`")
	flag.BoolVar(&o.Cancellable, "cancellable", false, "pass contexts that can be cancelled but have no deadline")
	flag.BoolVar(&o.Background, "background", false, "pass context.Background in place of contexts with deadlines")
	flag.BoolVar(&o.markdown, "markdown", false, "print Markdown, and the verdicts on standard error")
	flag.StringVar(&o.update, "update", "", "replace each row's figures in `file`, such as ../../docs/performance.md")
	flag.StringVar(&o.overloadSVG, "overload-svg", "", "draw the overload row in `file`, such as ../../docs/overload.svg")
	flag.StringVar(&o.serviceSVG, "service-svg", "", "draw the service row in `file`, such as ../../docs/service.svg")
	flag.BoolVar(&o.ListRuns, "runs", false, "list every run, with how many cores it kept busy and how far apart they were")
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
	chosen, err := chooseRows(o.rows, o.Contenders)
	if err != nil {
		return err
	}
	if err := o.check(chosen); err != nil {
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
		// Each row is saved at once, so that an interrupt loses only the one under way.
		if o.update != "" {
			errs = append(errs, updatePage(o.update, res, o.settings))
		}
		if o.overloadSVG != "" && r.name == overloadRow {
			errs = append(errs, os.WriteFile(o.overloadSVG, overloadChart(res, o.settings), 0o666))
		}
		if o.serviceSVG != "" && r.name == serviceRowName {
			errs = append(errs, os.WriteFile(o.serviceSVG, serviceChart(res, o.settings), 0o666))
		}
	}
	if len(results) == 0 {
		return errors.Join(errs...)
	}
	printReport(out, results, o)
	if o.markdown {
		printVerdicts(progress, results)
	} else {
		printVerdicts(out, results)
	}
	if o.benchstat != "" {
		errs = append(errs, os.WriteFile(o.benchstat, benchmarkLines(results), 0o666))
	}
	return errors.Join(errs...)
}

// check finds what would otherwise show only after minutes of measuring.
func (o options) check(chosen []row) error {
	switch {
	case o.Rounds < 1:
		return fmt.Errorf("-rounds is %d; use 1 or more", o.Rounds)
	case o.Shrink < 1:
		return fmt.Errorf("-shrink is %d; use 1 or more", o.Shrink)
	case o.Time < time.Millisecond:
		return fmt.Errorf("-time is %v; use 1ms or more", o.Time)
	case o.Background && o.Cancellable:
		return errors.New("-background and -cancellable both choose the context; drop one")
	case o.update != "" && (o.Shrink > 1 || o.Contenders != ""):
		return errors.New("-update takes only whole rows at full size; drop -shrink and -contenders")
	case o.overloadSVG != "" && !slices.ContainsFunc(chosen, func(r row) bool { return r.name == overloadRow }):
		return fmt.Errorf("-overload-svg needs the row %s; add it to -rows", overloadRow)
	case o.serviceSVG != "" && !slices.ContainsFunc(chosen, func(r row) bool { return r.name == serviceRowName }):
		return fmt.Errorf("-service-svg needs the row %s; add it to -rows", serviceRowName)
	}
	if o.update != "" {
		if err := checkPage(o.update, chosen); err != nil {
			return fmt.Errorf("-update: %w", err)
		}
	}
	return errors.Join(checkOutput("-overload-svg", o.overloadSVG), checkOutput("-update", o.update),
		checkOutput("-service-svg", o.serviceSVG), checkOutput("-benchstat", o.benchstat))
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

func chooseRows(names, contenders string) (chosen []row, err error) {
	wanted, err := regexp.Compile(contenders)
	if err != nil {
		return nil, fmt.Errorf("-contenders: %w", err)
	}
	for name := range strings.SplitSeq(cmp.Or(names, rowNames()), ",") {
		i := slices.IndexFunc(rows, func(r row) bool { return r.name == strings.TrimSpace(name) })
		if i < 0 {
			return nil, fmt.Errorf("no row is named %q; the rows are %s", name, rowNames())
		}
		if r := rows[i].only(wanted); len(r.contenders) > 0 {
			chosen = append(chosen, r)
		}
	}
	if len(chosen) == 0 {
		return nil, fmt.Errorf("-contenders: no contender in these rows matches %q", contenders)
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
