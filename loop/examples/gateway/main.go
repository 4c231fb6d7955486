// Gateway is a reverse proxy whose clients and 2,000 back ends share 200 descriptors.
//
//	go run ./loop/examples/gateway [flags]
//
// It starts the back ends on loopback, has 400 keep-alive clients call every one of
// them through the proxy, again after a 503, and prints what that took.
// With -listen it then goes on
// serving; with -inspect the clients also go on calling, so that the page has a load
// to show. The back ends and clients run in this process too, outside the cap.
// gateway.go is the part to copy.
//
// It exits with 1 if a request fails, and with 2 for bad input.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/signal"
	"time"

	"github.com/berth/berth/loop"
	"github.com/berth/berth/loop/httppool"
	"github.com/berth/berth/loop/inspect"
	"github.com/berth/berth/netpoll"
)

const maxBackends, maxClients = 100_000, 4_000

// spareDescriptors covers the standard streams, pollers, listeners and sockets that are closing.
const spareDescriptors = 64

type settings struct {
	connections, backends, clients int
	listen, inspect                string
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	context.AfterFunc(ctx, stop) // a second interrupt ends the process
	os.Exit(run(ctx, os.Args[1:], os.Stdout, os.Stderr))
}

func run(ctx context.Context, args []string, stdout, stderr io.Writer) (exitCode int) {
	var s settings
	flags := flag.NewFlagSet("gateway", flag.ContinueOnError)
	flags.SetOutput(stderr)
	flags.IntVar(&s.connections, "cap", 200, "most connections open at once, to clients and back ends together")
	flags.IntVar(&s.backends, "backends", 2000, "back ends to start")
	flags.IntVar(&s.clients, "clients", 400, "keep-alive clients that call them")
	flags.StringVar(&s.listen, "listen", "", "go on serving at this `address`, such as 127.0.0.1:8080")
	flags.StringVar(&s.inspect, "inspect", "", "keep the clients calling, and show the pool's page at this private `address`")
	if err := flags.Parse(args); err == flag.ErrHelp {
		return 0
	} else if err != nil {
		return 2
	}
	l, err := newLoop(s, flags.Args())
	if err != nil {
		fmt.Fprintln(stderr, "gateway:", err)
		return 2
	}
	if err := serve(ctx, l, s, stdout); err != nil {
		fmt.Fprintln(stderr, "gateway:", err)
		return 1
	}
	return 0
}

func newLoop(s settings, rest []string) (*loop.Loop, error) {
	switch {
	case len(rest) > 0:
		return nil, fmt.Errorf("%q is not a flag; see -help", rest[0])
	case s.connections < 2:
		return nil, errors.New("-cap must be 2 or more, since a request holds a client's connection and a back end's")
	case s.backends < 1 || s.backends > maxBackends:
		return nil, fmt.Errorf("-backends must be from 1 to %d", maxBackends)
	case s.clients < 1 || s.clients > maxClients:
		return nil, fmt.Errorf("-clients must be from 1 to %d", maxClients)
	}
	// The demo has the far end of each connection too, and clients that wait to be accepted.
	need := uint64(s.clients + 2*s.connections + spareDescriptors)
	if limit, err := netpoll.DescriptorLimit(); err != nil {
		return nil, err
	} else if limit < need {
		return nil, fmt.Errorf("the demo's clients and back ends run in this process, which needs %d descriptors with them but may have %d; "+
			"lower -clients or -cap, or raise the limit (ulimit -n)", need, limit)
	}
	cfg := loop.DefaultConfig()
	cfg.MaxConnections = s.connections
	return loop.New(cfg, loop.WithLookup(lookUpBackend))
}

func serve(ctx context.Context, l *loop.Loop, s settings, out io.Writer) error {
	ctx, stop := context.WithCancel(ctx)
	go l.Run(ctx)
	defer func() {
		stop()
		<-l.Done()
	}()

	backends, err := serveBackends(ctx, s.backends)
	if err != nil {
		return err
	}
	ln, err := l.ListenContext(ctx, "tcp", cmp.Or(s.listen, "127.0.0.1:0"))
	if err != nil {
		return err
	}
	gateway, url := newGateway(l, s.connections, backends), "http://"+ln.Addr().String()
	go httppool.Serve(gateway, ln)
	defer gateway.Close()

	if s.inspect != "" {
		// This listener is outside the cap, so that the page answers when the pool is full.
		private, err := net.Listen("tcp", s.inspect)
		if err != nil {
			return err
		}
		page := &http.Server{Handler: inspect.Handler(l), ReadHeaderTimeout: 10 * time.Second}
		go page.Serve(private)
		defer page.Close()
		fmt.Fprintf(out, "the pool's page is at http://%s/\n", private.Addr())
	}

	if err := callEveryBackend(ctx, url, s.clients, s.backends); err != nil {
		return err
	}
	stats, err := l.Stats(ctx)
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "%d clients reached %d back ends with at most %d connections open; %d idle ones gave way\n",
		s.clients, s.backends, stats.PeakOpen, stats.EvictedDirect)
	if s.listen != "" || s.inspect != "" {
		fmt.Fprintf(out, "serving until interrupted; try: curl %s/0/hello\n", url)
		if s.inspect != "" {
			return keepCalling(ctx, url, s.clients, s.backends)
		}
		<-ctx.Done()
	}
	return nil
}
