package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"strconv"
	"time"
)

const usage = `Usage: fdstress [flags]

Sends checked traffic to thousands of peers through one berth pool, under a low
descriptor limit, and then runs the same work on an unbounded map of
connections. The peers are echo servers on 127.0.0.1, in a child process.

  -peers N       peers to talk to (default 5000, at most 1000000)
  -callers N     goroutines that check out (default 400, at most 100000)
  -duration D    how long to drive the pool, such as 30s or 10m (default 6s)
  -dial D        how long a new connection's handshake takes (default 50ms, at
                 most 2s; 0 for no handshake)
  -nofile N      the descriptor limit to run under (default 256)
  -config FILE   the pool's settings, as in config.toml (default: a cap of 200)
  -targets FILE  check out connections to your own servers instead, sending
                 nothing, up to 500 times a second. One host:port to a line;
                 "#" starts a comment (at most 8 MiB)
  -chaos         soak the pool in faults instead: servers that die or stall,
                 careless callers, hooks that panic, no free descriptors,
                 and settings that keep changing below the config's cap
  -inspect ADDR  serve the pool's live page at an address such as
                 127.0.0.1:6060, and run for 1m unless -duration is given
  -seed N        seeds the random choices; timing still varies (default 1)
  -json          print the summary as JSON, and progress on standard error

Exit status: 0 passed; 1 the cap broke, a checkout was lost or another check
failed; 2 bad input or no way to run; 130 interrupted.
`

const (
	maxPeers   = 1_000_000
	maxCallers = 100_000
	// minNofile leaves room to start the servers.
	minNofile, maxNofile = 32, 100_000
	minDuration          = 100 * time.Millisecond
	// maxDial fits within the longest of echoDeadlines.
	maxDial = 2 * time.Second
)

type options struct {
	peers, callers, nofile int
	duration, dial         time.Duration
	seed                   uint64
	config, targets        string
	inspect                string
	json, chaos            bool
}

func parseFlags(args []string) (options, error) {
	o := options{peers: 5000, callers: 400, nofile: 256, duration: 6 * time.Second, dial: 50 * time.Millisecond, seed: 1}
	flags := o.flagSet()
	if err := flags.Parse(args); err != nil {
		return o, fmt.Errorf("%w (-h lists the flags)", err)
	}
	if flags.NArg() > 0 {
		return o, fmt.Errorf("unexpected argument %q; a file goes after -targets or -config (-h lists the flags)", flags.Arg(0))
	}
	if o.chaos && o.targets != "" {
		return o, errors.New("-chaos kills its servers, so it runs only on its own; drop -targets")
	}
	if o.chaos && o.inspect != "" {
		return o, errors.New("-chaos uses up every descriptor, so it cannot serve a page; drop -inspect")
	}
	var conflict error
	timed := false
	flags.Visit(func(f *flag.Flag) {
		timed = timed || f.Name == "duration"
		if o.targets != "" && f.Name == "peers" {
			conflict = errors.New("-peers and -targets both say who the peers are; drop one")
		}
		if (o.targets != "" || o.chaos) && f.Name == "dial" {
			conflict = errors.New("-dial does not apply with -targets or -chaos; drop it")
		}
	})
	if o.inspect != "" && !timed {
		o.duration = inspectDuration
	}
	return o, conflict
}

func (o *options) flagSet() *flag.FlagSet {
	flags := flag.NewFlagSet("fdstress", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.Func("peers", "", count(&o.peers, 1, maxPeers))
	flags.Func("callers", "", count(&o.callers, 1, maxCallers))
	flags.Func("nofile", "", count(&o.nofile, minNofile, maxNofile))
	flags.Func("config", "", fileName(&o.config))
	flags.Func("targets", "", fileName(&o.targets))
	flags.Func("duration", "", func(text string) (err error) {
		if o.duration, err = time.ParseDuration(text); err != nil || o.duration < minDuration {
			return fmt.Errorf("write a number and a unit, such as 30s or 10m, of at least %v", minDuration)
		}
		return nil
	})
	flags.Func("dial", "", func(text string) (err error) {
		if o.dial, err = time.ParseDuration(text); err != nil || o.dial < 0 || o.dial > maxDial {
			return fmt.Errorf("write a number and a unit, such as 100ms, from 0 to %v", maxDial)
		}
		return nil
	})
	flags.Func("seed", "", func(text string) (err error) {
		if o.seed, err = strconv.ParseUint(text, 10, 64); err != nil {
			return errors.New("write a whole number from 0 up, in digits only")
		}
		return nil
	})
	flags.Func("inspect", "", func(text string) error {
		if _, _, err := net.SplitHostPort(text); err != nil {
			return errors.New("write a host and a port, such as 127.0.0.1:6060")
		}
		o.inspect = text
		return nil
	})
	flags.BoolVar(&o.chaos, "chaos", false, "")
	flags.BoolVar(&o.json, "json", false, "")
	return flags
}

func count(n *int, least, most int) func(string) error {
	return func(text string) (err error) {
		if *n, err = strconv.Atoi(text); err != nil || *n < least || *n > most {
			return fmt.Errorf("write a whole number from %d to %d, in digits only", least, most)
		}
		return nil
	}
}

func fileName(name *string) func(string) error {
	return func(text string) error {
		if *name = text; text == "" {
			return errors.New("give a file's name")
		}
		return nil
	}
}
