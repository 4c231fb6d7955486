package main

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"sync/atomic"

	"github.com/jackc/puddle/v2"

	"github.com/berth/berth/loop"
)

// berthClient has the default config, unless -shrink lowers the limits.
func berthClient(j job) (client, error) {
	b, err := startBerth(j.size(overloadSockets), func(cfg *loop.Config) {
		if j.Shrink > 1 {
			cfg.MaxConnectingTotal = j.size(overloadDials)
		}
	})
	handshake := func(ctx context.Context, link loop.Link) (loop.Link, error) {
		return link, sleepAbout(ctx, handshakeTime)
	}
	return client{close: b.stop, request: func(ctx context.Context, peer int) error {
		conn, err := b.Connect(ctx, strconv.Itoa(peer), loop.Contact{Addrs: []string{j.addrOf(peer)}, Handshake: handshake})
		if err != nil {
			return err
		}
		defer conn.Close()
		if err = work(ctx, conn); err == nil {
			conn.Release()
		}
		return err
	}}, err
}

// A semaphore admits its waiters in order of arrival.
type semaphore chan struct{}

func (s semaphore) acquire(ctx context.Context) error {
	select {
	case s <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s semaphore) release() { <-s }

// A dialer connects to the request's peer. It gives up when the request does,
// although puddle and net/http would let a dial run on.
type dialer func() (net.Conn, error)

// behindSemaphores gives berth's two limits to a library that has none across
// peers. No peer is asked twice, so request does best to keep no idle connection.
func behindSemaphores(j job, request func(ctx context.Context, peer int, dial dialer) error) client {
	sockets, dials := make(semaphore, j.size(overloadSockets)), make(semaphore, j.size(overloadDials))
	return client{close: func() {}, request: func(ctx context.Context, peer int) error {
		if err := sockets.acquire(ctx); err != nil {
			return err
		}
		defer sockets.release()
		return request(ctx, peer, func() (net.Conn, error) {
			if err := dials.acquire(ctx); err != nil {
				return nil, err
			}
			defer dials.release()
			conn, err := new(net.Dialer).DialContext(ctx, "tcp", j.addrOf(peer))
			if err != nil {
				return nil, err
			}
			if err := sleepAbout(ctx, handshakeTime); err != nil {
				conn.Close()
				return nil, err
			}
			return conn, nil
		})
	}}
}

func puddleClient(j job) (client, error) {
	return behindSemaphores(j, func(ctx context.Context, _ int, dial dialer) error {
		pool, err := puddle.NewPool(&puddle.Config[net.Conn]{
			Constructor: func(context.Context) (net.Conn, error) { return dial() },
			Destructor:  func(conn net.Conn) { conn.Close() },
			MaxSize:     1,
		})
		if err != nil {
			return err
		}
		defer pool.Close()
		resource, err := pool.Acquire(ctx)
		if err != nil {
			return err
		}
		defer resource.Release()
		return work(ctx, resource.Value())
	}), nil
}

func sqlClient(j job) (client, error) {
	return behindSemaphores(j, func(ctx context.Context, _ int, dial dialer) error {
		db := sql.OpenDB(dialConnector{dial: dial})
		defer db.Close()
		conn, err := db.Conn(ctx)
		if err != nil {
			return err
		}
		defer conn.Close()
		return conn.Raw(func(socket any) error { return work(ctx, socket.(net.Conn)) })
	}), nil
}

type dialConnector struct {
	socketDriver
	dial dialer
}

func (c dialConnector) Connect(context.Context) (driver.Conn, error) {
	conn, err := c.dial()
	return sqlSocket{conn}, err
}

func netHTTPClient(j job) (client, error) {
	type dialerKey struct{}
	transport := &http.Transport{
		DisableKeepAlives: true,
		DialContext:       func(ctx context.Context, _, _ string) (net.Conn, error) { return ctx.Value(dialerKey{}).(dialer)() },
	}
	return behindSemaphores(j, func(ctx context.Context, peer int, dial dialer) error {
		// The dialer ignores the host's name, so it is never looked up.
		response, err := send(context.WithValue(ctx, dialerKey{}, dial), transport, "http", fmt.Sprintf("peer%d.test", peer))
		if err != nil {
			return err
		}
		return errors.Join(sleepAbout(ctx, workTime), finish(response))
	}), nil
}

// shedding makes open's client refuse a request that would queue for more than
// half of its deadline. That bound takes knowing both the capacity and the deadline.
func shedding(open func(job) (client, error)) func(job) (client, error) {
	return func(j job) (client, error) {
		c, err := open(j)
		limit := int64(j.size(overloadSockets)) + int64(j.capacity()*overloadDeadline.Seconds()/2)
		var underWay atomic.Int64
		return client{close: c.close, request: func(ctx context.Context, peer int) error {
			defer underWay.Add(-1)
			if underWay.Add(1) > limit {
				return errShed
			}
			return c.request(ctx, peer)
		}}, err
	}
}

// onlyCancelling hides each request's deadline from open's client, as an HTTP handler's context does.
func onlyCancelling(open func(job) (client, error)) func(job) (client, error) {
	return func(j job) (client, error) {
		c, err := open(j)
		return client{close: c.close, request: func(ctx context.Context, peer int) error {
			hidden, cancel := context.WithCancel(context.Background())
			defer cancel()
			defer context.AfterFunc(ctx, cancel)()
			return c.request(hidden, peer)
		}}, err
	}
}
