package main

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"net"
	"strconv"

	"github.com/jackc/puddle/v2"

	"github.com/berth/berth/loop"
)

// A berth is a running loop.
type berth struct {
	*loop.Loop
	cancel context.CancelFunc
}

// startBerth runs a loop with the default config but for its cap and what adjust does.
func startBerth(conns int, adjust func(*loop.Config), opts ...loop.Option) (berth, error) {
	cfg := loop.DefaultConfig()
	cfg.MaxConnections = conns
	if adjust != nil {
		adjust(&cfg)
	}
	l, err := loop.New(cfg, opts...)
	if err != nil {
		return berth{}, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	go l.Run(ctx)
	b := berth{l, cancel}
	if _, err := l.Stats(ctx); err != nil {
		b.stop()
		return berth{}, err
	}
	return b, nil
}

// warmBerth is startBerth with every slot idle, shared evenly between peers.
func warmBerth(conns int, peers []string, opts ...loop.Option) (berth, error) {
	b, err := startBerth(conns, nil, opts...)
	if err != nil {
		return berth{}, err
	}
	if err := b.fill(conns, peers); err != nil {
		b.stop()
		return berth{}, err
	}
	return b, nil
}

func (b berth) fill(conns int, peers []string) error {
	return fill(conns, func(i int) (func(), error) {
		conn, err := b.Checkout(context.Background(), peers[i%len(peers)])
		return conn.Release, err
	})
}

func (b berth) stop() {
	b.cancel()
	<-b.Done()
}

// fill holds n connections at once and gives them back, which leaves n idle.
func fill(n int, take func(i int) (giveBack func(), err error)) error {
	for i := range n {
		giveBack, err := take(i)
		if err != nil {
			return err
		}
		defer giveBack()
	}
	return nil
}

// numberedPeers returns n peers and the option that spreads them over the
// server's ports, so that dials do not use up the ephemeral ports of one address.
func (j job) numberedPeers(n int) ([]string, loop.Option) {
	peers := make([]string, n)
	for i := range peers {
		peers[i] = strconv.Itoa(i)
	}
	return peers, loop.WithResolver(func(_ context.Context, peer string) (loop.Contact, error) {
		i, err := strconv.Atoi(peer)
		return loop.Contact{Addrs: []string{j.addrOf(i)}}, err
	})
}

func (j job) addrOf(peer int) string { return j.Addrs[peer%len(j.Addrs)] }

func warmPuddle(conns int, addr string) (*puddle.Pool[net.Conn], error) {
	p, err := puddle.NewPool(&puddle.Config[net.Conn]{
		Constructor: func(ctx context.Context) (net.Conn, error) { return new(net.Dialer).DialContext(ctx, "tcp", addr) },
		Destructor:  func(conn net.Conn) { conn.Close() },
		MaxSize:     int32(conns),
	})
	if err != nil {
		return nil, err
	}
	return p, fill(conns, func(int) (func(), error) {
		resource, err := p.Acquire(context.Background())
		return resource.Release, err
	})
}

// warmSQL returns database/sql over a driver that does nothing but dial: it
// resets no session and checks no connection.
func warmSQL(conns int, addr string) (*sql.DB, error) {
	db := sql.OpenDB(socketDriver(addr))
	db.SetMaxOpenConns(conns)
	db.SetMaxIdleConns(conns)
	return db, fill(conns, func(int) (func(), error) {
		conn, err := db.Conn(context.Background())
		return func() { conn.Close() }, err
	})
}

type socketDriver string

func (d socketDriver) Driver() driver.Driver                        { return d }
func (d socketDriver) Connect(context.Context) (driver.Conn, error) { return d.Open(string(d)) }

func (socketDriver) Open(addr string) (driver.Conn, error) {
	conn, err := net.Dial("tcp", addr)
	return sqlSocket{conn}, err
}

type sqlSocket struct{ net.Conn }

func (sqlSocket) Prepare(string) (driver.Stmt, error) { return nil, errors.ErrUnsupported }
func (sqlSocket) Begin() (driver.Tx, error)           { return nil, errors.ErrUnsupported }
