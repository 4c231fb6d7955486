// Crawl fetches a list of URLs through a capped number of connections.
//
//	go run ./loop/examples/crawl [flags] [list]
//
// It prints the status, size and URL of each page in the list's order, with passwords
// hidden, and then the pool's counts. With no list, it starts some sites on loopback
// and fetches those. -workers may be up to 10,000. With -delay, hosts take turns, and
// -timeout grows by one delay for each worker.
//
// The list is UTF-8 text with one URL on each line; "-" reads it from standard input.
// A byte-order mark, CRLF, blank lines and stray spaces are accepted. # starts a comment
// at the start of a line or after a space. The first wrong line is reported with its
// number and cause, and then nothing is fetched. The limits are 64 MiB, 1,000,000 URLs
// and 16 KiB for a URL.
//
// It exits with 1 if a URL got no complete response, and with 2 for bad input.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"time"

	"github.com/berth/berth/loop"
)

const maxWorkers = 10_000

type settings struct {
	connections, workers int
	timeout, delay       time.Duration
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	context.AfterFunc(ctx, stop) // a second interrupt ends the process
	os.Exit(run(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}

func run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) (exitCode int) {
	var s settings
	flags := flag.NewFlagSet("crawl", flag.ContinueOnError)
	flags.SetOutput(stderr)
	flags.IntVar(&s.connections, "cap", 8, "most connections open at once, over all hosts")
	flags.IntVar(&s.workers, "workers", 16, "most requests under way at once")
	flags.DurationVar(&s.timeout, "timeout", 30*time.Second, "time allowed for each URL, the wait for a connection included")
	flags.DurationVar(&s.delay, "delay", 0, "least time between the starts of two requests to one host, such as 500ms")
	flags.Usage = func() {
		fmt.Fprintln(stderr, "usage: crawl [flags] [file of URLs, or - for standard input]")
		flags.PrintDefaults()
	}
	if err := flags.Parse(args); err == flag.ErrHelp {
		return 0
	} else if err != nil {
		return 2
	}
	failures, err := crawlList(ctx, s, flags.Args(), stdin, stdout)
	if err != nil {
		fmt.Fprintln(stderr, "crawl:", err)
		return 2
	}
	return min(failures, 1)
}

func crawlList(ctx context.Context, s settings, files []string, stdin io.Reader, out io.Writer) (failures int, err error) {
	switch {
	case len(files) > 1:
		return 0, fmt.Errorf("%q follows the list; give the flags first, then one file", files[1])
	case s.connections < 1:
		return 0, errors.New("-cap must be 1 or more")
	case s.workers < 1 || s.workers > maxWorkers:
		return 0, fmt.Errorf("-workers must be from 1 to %d", maxWorkers)
	case s.timeout <= 0:
		return 0, errors.New("-timeout must be more than 0, such as 30s")
	case s.delay < 0 || s.delay > time.Hour:
		return 0, errors.New("-delay must be from 0 to 1h")
	}
	cfg := loop.DefaultConfig()
	cfg.MaxConnections = s.connections
	// The pool keeps the pause. A limiter in front of it would not: requests that had
	// waited for a slot would leave together.
	cfg.Classes = map[string]loop.ClassConfig{"http": {MinInterval: s.delay}}
	l, err := loop.New(cfg)
	if err != nil {
		return 0, fmt.Errorf("-cap: %w", err)
	}

	var urls []string
	if len(files) == 1 {
		urls, err = awaitList(ctx, files[0], stdin)
	} else {
		sitesCtx, closeSites := context.WithCancel(ctx)
		defer closeSites()
		urls, err = serveSites(sitesCtx)
	}
	if err != nil {
		return 0, err
	}
	return crawl(ctx, l, s, urls, out)
}
