package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
)

const redisConns = 64

var pingCommand = []byte("*1\r\n$4\r\nPING\r\n")

const pong = "+PONG\r\n"

// pingers is a number of callers who send PING to Redis. A wait is a whole command.
type pingers int

func ping(ctx context.Context, conn net.Conn, reply *[len(pong)]byte) error {
	if err := applyDeadline(ctx, conn); err != nil {
		return err
	}
	if _, err := conn.Write(pingCommand); err != nil {
		return err
	}
	if _, err := io.ReadFull(conn, reply[:]); err != nil {
		return err
	}
	if string(reply[:]) != pong {
		return fmt.Errorf("the reply to PING starts with %q", reply[:])
	}
	return nil
}

func (n pingers) berth(j job) (sample, error) {
	b, err := warmBerth(j.size(redisConns), j.Addrs)
	if err != nil {
		return nil, err
	}
	defer b.stop()
	replies := make([][len(pong)]byte, j.size(int(n)))
	return j.drive(len(replies), func(c *caller) error {
		defer c.waitedSince(c.clock())
		conn, err := b.Checkout(c.ctx, j.Addrs[0])
		if err != nil {
			return err
		}
		defer conn.Release()
		return ping(c.ctx, conn, &replies[c.id])
	})
}

func (n pingers) puddle(j job) (sample, error) {
	p, err := warmPuddle(j.size(redisConns), j.Addrs[0])
	if err != nil {
		return nil, err
	}
	defer p.Close()
	replies := make([][len(pong)]byte, j.size(int(n)))
	return j.drive(len(replies), func(c *caller) error {
		defer c.waitedSince(c.clock())
		resource, err := p.Acquire(c.ctx)
		if err != nil {
			return err
		}
		defer resource.ReleaseUnused()
		return ping(c.ctx, resource.Value(), &replies[c.id])
	})
}

func (n pingers) goRedis(j job) (sample, error) {
	conns := j.size(redisConns)
	// As for the other contenders, only a context's deadline is put on the socket.
	const contextOnly, noDeadlines = -1, -2
	var timeout time.Duration = contextOnly
	if j.Background || j.Cancellable {
		timeout = noDeadlines
	}
	// What the others do not do is turned off: ageing, and RESP3's checks for push messages.
	client := redis.NewClient(&redis.Options{
		Addr: j.Addrs[0], Protocol: 2, PoolSize: conns, MaxActiveConns: conns, PoolTimeout: 2 * time.Minute,
		ReadTimeout: timeout, WriteTimeout: timeout, ContextTimeoutEnabled: true, ConnMaxIdleTime: -1, DisableIdentity: true,
		MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
	})
	defer client.Close()
	err := fill(conns, func(int) (func(), error) {
		conn := client.Conn()
		return func() { conn.Close() }, conn.Ping(context.Background()).Err()
	})
	if err != nil {
		return nil, err
	}
	return j.drive(j.size(int(n)), func(c *caller) error {
		defer c.waitedSince(c.clock())
		return client.Ping(c.ctx).Err()
	})
}
