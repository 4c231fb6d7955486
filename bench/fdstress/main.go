// Fdstress sends checked traffic to thousands of peers through one berth pool,
// in a process that may open only 256 descriptors, and reports what the kernel
// and the callers saw. It needs no set-up. Run it with -h for its flags.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/berth/berth/bench/internal/descriptors"
	"github.com/berth/berth/bench/internal/echo"
	"github.com/berth/berth/loop"
)

const (
	exitPassed      = 0
	exitFailed      = 1
	exitCannotRun   = 2
	exitInterrupted = 130
)

func main() {
	echo.ServeIfChild()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second Ctrl-C kills

	code, err := run(ctx, os.Args[1:])
	if err != nil {
		fmt.Fprintln(os.Stderr, "fdstress:", printable(err.Error()))
		code = exitCannotRun
	}
	os.Exit(code)
}

// A report is the outcome of a run. It marshals to what -json prints.
type report interface {
	print(*screen)
	outcome() verdict
}

// A verdict is the part that all reports share.
type verdict struct {
	Passed      bool     `json:"passed"`
	Interrupted bool     `json:"interrupted"`
	Faults      []string `json:"faults"`
}

func newVerdict(ctx context.Context, faults []string) verdict {
	interrupted := ctx.Err() != nil
	return verdict{Passed: len(faults) == 0 && !interrupted, Interrupted: interrupted, Faults: append([]string{}, faults...)}
}

func (v verdict) outcome() verdict { return v }

func (v verdict) exitCode() int {
	switch {
	case len(v.Faults) > 0:
		return exitFailed
	case v.Interrupted:
		return exitInterrupted
	}
	return exitPassed
}

func run(ctx context.Context, args []string) (exitCode int, err error) {
	o, err := parseFlags(args)
	if errors.Is(err, flag.ErrHelp) {
		fmt.Print(usage)
		return exitPassed, nil
	} else if err != nil {
		return 0, err
	}
	out := newScreen(os.Stdout)
	if o.json {
		out = newScreen(os.Stderr)
	}
	r, err := measure(ctx, o, out)
	if err != nil {
		return 0, err
	}
	if o.json {
		encoder := json.NewEncoder(os.Stdout)
		encoder.SetIndent("", "  ")
		err = encoder.Encode(r)
	} else {
		r.print(out)
	}
	return r.outcome().exitCode(), err
}

func measure(ctx context.Context, o options, out *screen) (r report, err error) {
	cfg := loop.DefaultConfig()
	if o.config != "" {
		if cfg, err = loop.LoadConfig(o.config); err != nil {
			return nil, fmt.Errorf("-config: %w", err)
		}
	}
	if len(cfg.Peers) > 0 && o.targets == "" {
		out.line("The config's [peers] tables apply only with -targets, and are left out.")
		cfg.Peers = nil
	}
	if _, err := descriptors.SetLimit(o.nofile); err != nil {
		return nil, fmt.Errorf("-nofile %d: %w", o.nofile, err)
	}
	if _, err := loop.New(cfg); err != nil {
		return nil, fmt.Errorf("%w. Here -nofile sets that limit, and -config sets max_connections", err)
	}
	if o.targets != "" {
		targets, err := readTargets(o.targets)
		if err != nil {
			return nil, fmt.Errorf("-targets: %w", err)
		}
		return compare(ctx, o, cfg, newTargetWork(targets), out)
	}
	servers, err := echo.Start()
	if err != nil {
		return nil, err
	}
	defer servers.Close()
	if o.chaos {
		return runChaos(ctx, o, cfg, servers, out)
	}
	return compare(ctx, o, cfg, newEchoWork(servers, o.peers, o.dial), out)
}
