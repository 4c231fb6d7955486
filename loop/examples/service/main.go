// Service takes orders for 200 tenants, each with a database and a webhook. Its clients,
// databases and webhooks share one cap. docs/guide.md builds it step by step.
//
//	go run ./loop/examples/service [flags]
//
// It runs until it is interrupted, and reloads its config file on SIGHUP. service.go and
// serve.go are the parts to copy. The demo files play the database server, the webhook
// hosts and the customers, on loopback and outside the cap.
//
// It exits with 1 if it cannot start or stop cleanly, and with 2 for bad flags.
package main

import (
	"context"
	_ "embed"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"sync"
	"syscall"
)

//go:embed service.toml
var builtInConfig []byte

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process
	os.Exit(run(ctx, os.Args[1:], os.Stdout, os.Stderr))
}

func run(ctx context.Context, args []string, stdout, stderr io.Writer) (exitCode int) {
	s := settings{log: slog.New(slog.NewTextHandler(stderr, nil))}
	flags := flag.NewFlagSet("service", flag.ContinueOnError)
	flags.SetOutput(stderr)
	flags.StringVar(&s.config, "config", "", "the config `file`; by default a temporary copy of service.toml")
	flags.StringVar(&s.listen, "listen", "127.0.0.1:0", "the service's `address`")
	flags.StringVar(&s.inspect, "inspect", "127.0.0.1:0", "the live page's `address`, which must be private")
	hang := flags.Bool("hang", false, "one webhook host never answers")
	if err := flags.Parse(args); err == flag.ErrHelp {
		return 0
	} else if err != nil {
		return 2
	} else if flags.NArg() > 0 {
		fmt.Fprintf(stderr, "service: %q is not a flag; see -help\n", flags.Arg(0))
		return 2
	}
	if err := runDemo(ctx, s, *hang, stdout); err != nil {
		fmt.Fprintln(stderr, "service:", err)
		return 1
	}
	fmt.Fprintln(stdout, "stopped cleanly")
	return 0
}

func runDemo(ctx context.Context, s settings, hang bool, out io.Writer) error {
	if s.config == "" {
		dir, err := os.MkdirTemp("", "berth-service")
		if err != nil {
			return err
		}
		defer os.RemoveAll(dir)
		s.config = filepath.Join(dir, "service.toml")
		if err := os.WriteFile(s.config, builtInConfig, 0o600); err != nil {
			return err
		}
	}
	world, err := startWorld(func(host int, request context.Context) {
		if hang && host == 1 {
			<-request.Done()
		}
	})
	if err != nil {
		return err
	}
	defer world.close()

	var customers sync.WaitGroup
	defer customers.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	s.tenants = world.tenants
	s.ready = func(service, page net.Addr) {
		fmt.Fprintf(out, "live page: http://%s/\n", page)
		fmt.Fprintf(out, "order:     curl -X POST http://%s/tenant-7/orders/tea\n", service)
		fmt.Fprintf(out, "reload:    edit %s, then kill -HUP %d\n", s.config, os.Getpid())
		fmt.Fprintln(out, "stop:      Ctrl-C")
		customers.Go(func() { playCustomers(ctx, service, out) })
	}
	return serve(ctx, s)
}
