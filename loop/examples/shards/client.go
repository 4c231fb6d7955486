package main

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"strings"
	"time"

	"github.com/berth/berth/loop"
)

// retryPause keeps a command from hammering a server that is loading its data.
const retryPause = 20 * time.Millisecond

// A client sends each command to the shard that owns its key.
type client struct {
	pool    *loop.Loop
	stop    context.CancelFunc
	shards  []string
	timeout time.Duration
}

func newClient(o options) (*client, error) {
	cfg := loop.DefaultConfig()
	cfg.MaxConnections = o.maxConnections
	// A shard that is down holds no slot between tries, so waiting out a restart
	// costs the other shards nothing.
	cfg.ConnectRetries, cfg.ConnectTimeout = 8, o.timeout
	pool, err := loop.New(cfg, loop.WithHandshake(logIn(o.password)))
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	go pool.Run(ctx)
	return &client{pool, stop, o.addrs, o.timeout}, nil
}

func (c *client) close() {
	c.stop()
	<-c.pool.Done()
}

// logIn runs once per connection. The session that it leaves in Value, with its
// buffers, then serves every lease.
func logIn(password string) loop.Handshake {
	return func(_ context.Context, link loop.Link) (loop.Link, error) {
		s := newSession(link.Conn)
		link.Value = s
		if password == "" {
			return link, nil
		}
		_, err := s.call("AUTH", password)
		if _, refused := errors.AsType[serverError](err); refused {
			err = loop.Permanent(err)
		}
		return link, err
	}
}

// do runs a command, and runs it again if its connection breaks. The first run
// may have taken effect, so the command must be safe to repeat.
func (c *client) do(ctx context.Context, command, key string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	shard := c.shards[crc32.ChecksumIEEE([]byte(key))%uint32(len(c.shards))]
	words := append([]string{command, key}, args...)
	for {
		conn, err := c.pool.Checkout(ctx, shard)
		if err != nil {
			return "", err // the pool has done its own retrying
		}
		reply, err := exchange(ctx, conn, words)
		if err == nil {
			return reply, nil
		}
		if mayPass(err) {
			select {
			case <-time.After(retryPause):
				continue
			case <-ctx.Done():
			}
		}
		return "", fmt.Errorf("%s %s on %q: %w", command, key, shard, err)
	}
}

// exchange ends the lease. Only a connection whose reply was read in full goes
// back to the pool.
func exchange(ctx context.Context, conn *loop.Conn, words []string) (string, error) {
	defer conn.Close()
	s := conn.Value().(*session)
	// Closing the lease interrupts the session, and does nothing after Release.
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	reply, err := s.call(words...)
	if _, refused := errors.AsType[serverError](err); err == nil || refused || err == errNoValue {
		conn.Release()
	} else if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return reply, err
}

func mayPass(err error) bool {
	if refusal, ok := errors.AsType[serverError](err); ok {
		return strings.HasPrefix(string(refusal), "LOADING")
	}
	return err != errNoValue && !errors.Is(err, errProtocol)
}
