package main

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/berth/berth/loop"
	"github.com/berth/berth/loop/httppool"
	"github.com/berth/berth/loop/inspect"
)

type settings struct {
	config          string // the path of a config file
	listen, inspect string // addresses
	log             *slog.Logger

	// tenants lists the tenants, whose drivers should dial through l.
	tenants func(l *loop.Loop) []tenant
	// ready is called once the service and its page are listening.
	ready func(service, page net.Addr)
}

// serve runs the service until ctx ends, and then lets its requests finish.
func serve(ctx context.Context, s settings) error {
	cfg, err := loop.LoadConfig(s.config)
	if err != nil {
		return err
	}
	l, err := loop.New(cfg)
	if err != nil {
		return err
	}
	// The loop must outlive ctx, or a signal would cut the requests in progress.
	life, stop := context.WithCancel(context.Background())
	go l.Run(life)
	defer func() {
		stop()
		<-l.Done()
	}()

	private, err := net.Listen("tcp", s.inspect) // outside the cap, so it answers when the pool is full
	if err != nil {
		return err
	}
	page := &http.Server{Handler: inspect.Handler(l), ReadHeaderTimeout: 10 * time.Second}
	go page.Serve(private)
	defer page.Close()

	public, err := l.ListenContext(life, "tcp", s.listen)
	if err != nil {
		return err
	}
	orders := newService(l, s.tenants(l), s.log)
	server := &http.Server{Handler: orders.routes()}
	failed := make(chan error, 1)
	go func() { failed <- httppool.Serve(server, public) }()

	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	defer signal.Stop(hangups)
	s.ready(public.Addr(), private.Addr())
	for {
		select {
		case <-hangups:
			if err := reload(ctx, l, s.config); err != nil {
				s.log.Error("reload failed", "error", err)
			} else {
				s.log.Info("reloaded")
			}
		case err := <-failed:
			return errors.Join(err, shutDown(server, orders, l))
		case <-ctx.Done():
			return shutDown(server, orders, l)
		}
	}
}

func reload(ctx context.Context, l *loop.Loop, path string) error {
	cfg, err := loop.LoadConfig(path)
	if err != nil {
		return err // the old settings stay
	}
	return l.Reconfigure(ctx, cfg)
}

func shutDown(server *http.Server, orders *service, l *loop.Loop) error {
	grace, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	return errors.Join(
		server.Shutdown(grace), // requests finish, and can still get connections
		orders.close(),         // each database logs out
		l.Drain(grace),         // what was written is sent
	)
}
