package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

func TestReplies(t *testing.T) {
	for _, test := range []struct {
		wire, want string
		err        error
	}{
		{"+OK\r\n", "OK", nil},
		{":12\r\n", "12", nil},
		{"$4\r\na\r\nb\r\n", "a\r\nb", nil},
		{"$0\r\n\r\n", "", nil},
		{"$-1\r\n", "", errNoValue},
		{"-ERR no\r\n", "", serverError("ERR no")},
		{"$5\r\nab", "", io.ErrUnexpectedEOF},
		{"", "", io.EOF},
		{"\n", "", errProtocol},
		{"HTTP/1.1 400 Bad Request\r\n", "", errProtocol},
		{"$1\r\nabc\r\n", "", errProtocol},
		{"$-2\r\n", "", errProtocol},
		{"$99999999999\r\n", "", errProtocol},
		{strings.Repeat("+", 10_000), "", errProtocol},
	} {
		s := session{r: bufio.NewReader(strings.NewReader(test.wire))}
		if got, err := s.readReply(); got != test.want || !errors.Is(err, test.err) {
			t.Errorf("%.20q: got %q, %v; want %q, %v", test.wire, got, err, test.want, test.err)
		}
	}
}

// scriptedClient returns a client of one server whose password is "right". The
// server answers other commands from replies, and hangs up for an empty one.
func scriptedClient(t *testing.T, password string, replies chan string) (c *client, logIns *atomic.Int32) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	logIns = new(atomic.Int32)
	serve := func(conn net.Conn) {
		defer conn.Close()
		for s := newSession(conn); ; {
			if _, err := s.r.ReadString('\n'); err != nil {
				return
			}
			name, _ := s.readReply()
			argument, _ := s.readReply()
			reply := "+OK"
			if name != "AUTH" {
				reply = <-replies
			} else if logIns.Add(1); argument != "right" {
				reply = "-WRONGPASS"
			}
			if reply == "" {
				return
			}
			fmt.Fprint(conn, reply, "\r\n")
		}
	}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go serve(conn)
		}
	}()
	c, err = newClient(options{maxConnections: 1, timeout: time.Minute, addrs: []string{listener.Addr().String()}, password: password})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.close)
	return c, logIns
}

func TestCommandsShareALogInAndOutliveAHangUp(t *testing.T) {
	for _, test := range []struct {
		replies    []string
		wantLogIns int32
	}{
		{[]string{"+one", "+two"}, 1},
		{[]string{"+one", "-LOADING", "+two"}, 1},
		{[]string{"+one", "", "+two"}, 2},
	} {
		replies := make(chan string, len(test.replies))
		for _, reply := range test.replies {
			replies <- reply
		}
		c, logIns := scriptedClient(t, "right", replies)
		for _, want := range []string{"one", "two"} {
			if got, err := c.do(t.Context(), "GET", "key"); got != want || err != nil {
				t.Errorf("%q: got %q, %v; want %q", test.replies, got, err, want)
			}
		}
		if n := logIns.Load(); n != test.wantLogIns {
			t.Errorf("%q: %d log-ins, want %d", test.replies, n, test.wantLogIns)
		}
	}
}

func TestWrongPasswordIsTriedOnce(t *testing.T) {
	c, logIns := scriptedClient(t, "wrong", nil)
	if _, err := c.do(t.Context(), "GET", "key"); !errors.Is(err, serverError("WRONGPASS")) || logIns.Load() != 1 {
		t.Fatalf("%d log-ins, error %v", logIns.Load(), err)
	}
}

func TestCancellationInterruptsACommand(t *testing.T) {
	replies := make(chan string)
	defer close(replies)
	c, _ := scriptedClient(t, "right", replies)
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		replies <- "$100" // and no value follows
		cancel()
	}()
	if _, err := c.do(ctx, "GET", "key"); !errors.Is(err, context.Canceled) {
		t.Fatal(err)
	}
}

func TestSaysHowToInstallRedis(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	err := run(t.Context(), options{shards: 1, keys: 1, callers: 1, maxConnections: 1, timeout: time.Second}, io.Discard)
	if err != errNoRedis {
		t.Fatal(err)
	}
}
