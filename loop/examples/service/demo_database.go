package main

import (
	"bufio"
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"net"
	"sync/atomic"
	"time"
)

// A database stands in for a server such as PostgreSQL. It answers each line with a
// number: a login with 0, and each query with the next order's.
type database struct {
	listener net.Listener
	orders   atomic.Int64
}

const loginTime, queryTime = 10 * time.Millisecond, 2 * time.Millisecond

func startDatabase() (*database, error) {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	db := &database{listener: ln}
	go func() {
		for conn, err := ln.Accept(); err == nil; conn, err = ln.Accept() {
			go db.serve(conn)
		}
	}()
	return db, nil
}

func (db *database) serve(conn net.Conn) {
	defer conn.Close()
	lines := bufio.NewScanner(conn)
	if !lines.Scan() {
		return
	}
	time.Sleep(loginTime)
	fmt.Fprintln(conn, 0)
	for lines.Scan() {
		time.Sleep(queryTime)
		fmt.Fprintln(conn, db.orders.Add(1))
	}
}

// A connector is that server's database/sql driver. Like a real one, it takes a dial function.
type connector struct {
	dial         func(ctx context.Context, network, addr string) (net.Conn, error)
	addr, tenant string
}

func (c connector) Driver() driver.Driver            { return c }
func (c connector) Open(string) (driver.Conn, error) { return c.Connect(context.Background()) }

func (c connector) Connect(ctx context.Context) (driver.Conn, error) {
	conn, err := c.dial(ctx, "tcp", c.addr)
	if err != nil {
		return nil, err
	}
	s := &session{conn: conn, replies: bufio.NewReader(conn)}
	if _, err := s.ask(ctx, c.tenant); err != nil {
		conn.Close()
		return nil, err
	}
	return s, nil
}

type session struct {
	conn    net.Conn
	replies *bufio.Reader
	broken  bool
}

func (s *session) ask(ctx context.Context, line string) (n int64, err error) {
	stop := context.AfterFunc(ctx, func() { s.conn.Close() })
	if _, err = fmt.Fprintf(s.conn, "%q\n", line); err == nil {
		_, err = fmt.Fscanln(s.replies, &n)
	}
	s.broken = !stop() || err != nil
	return n, err
}

func (s *session) QueryContext(ctx context.Context, query string, _ []driver.NamedValue) (driver.Rows, error) {
	id, err := s.ask(ctx, query)
	if err != nil {
		return nil, err
	}
	return &oneRow{id: id}, nil
}

func (s *session) IsValid() bool                       { return !s.broken }
func (s *session) Close() error                        { return s.conn.Close() }
func (s *session) Prepare(string) (driver.Stmt, error) { return nil, errors.ErrUnsupported }
func (s *session) Begin() (driver.Tx, error)           { return nil, errors.ErrUnsupported }

type oneRow struct {
	id   int64
	read bool
}

func (r *oneRow) Columns() []string { return []string{"id"} }
func (r *oneRow) Close() error      { return nil }

func (r *oneRow) Next(row []driver.Value) error {
	if r.read {
		return io.EOF
	}
	row[0], r.read = r.id, true
	return nil
}
