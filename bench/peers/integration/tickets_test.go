package integration

import (
	"bufio"
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"syscall"
	"testing"
	"time"

	"github.com/berth/berth/loop"
)

// unread reports whether bytes wait in the kernel for socket, and leaves them there.
func unread(t *testing.T, socket net.Conn) bool {
	raw, err := socket.(syscall.Conn).SyscallConn()
	check(t, err)
	var n int
	check(t, raw.Control(func(fd uintptr) {
		n, _, _ = syscall.Recvfrom(int(fd), make([]byte, 1), syscall.MSG_PEEK) // EAGAIN gives -1
	}))
	return n > 0
}

func cpuTime(t *testing.T) time.Duration {
	var usage syscall.Rusage
	check(t, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// OpenSSL sends TLS 1.3 session tickets after the handshake, which leaves a
// healthy idle socket readable.
func TestSessionTicketsOnAnIdleConnection(t *testing.T) {
	server := startNginx(t, 1)
	l := startLoop(t, 1, loop.WithHandshake(func(ctx context.Context, link loop.Link) (loop.Link, error) {
		cfg := server.ClientTLS()
		cfg.ClientSessionCache = tls.NewLRUClientSessionCache(1)
		secure := tls.Client(link.Conn, cfg)
		link.Conn, link.Value = secure, link.Conn
		return link, secure.HandshakeContext(ctx)
	}))
	idleWithTickets := func() uint64 {
		conn, err := l.Checkout(t.Context(), server.TLSAddr)
		check(t, err)
		socket := conn.Value().(net.Conn)
		conn.Release()
		eventually(t, "the tickets arrive", func() bool { return unread(t, socket) })
		return conn.ID()
	}

	id := idleWithTickets()
	// This tells a spin from no work at all. A busy machine can only lower the figure.
	const watched = 500 * time.Millisecond
	before := cpuTime(t)
	time.Sleep(watched)
	if used := cpuTime(t) - before; used > watched/5 {
		t.Errorf("an idle loop used %v of CPU in %v", used, watched)
	}

	conn, err := l.Checkout(t.Context(), server.TLSAddr)
	check(t, err)
	if conn.ID() != id {
		t.Fatalf("connection %d was replaced by %d", id, conn.ID())
	}
	_, err = io.WriteString(conn, "GET /echo?alive HTTP/1.1\r\nHost: berth\r\n\r\n")
	check(t, err)
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	check(t, err)
	if got, err := readReply(response, wholeBody); err != nil || got.body != "alive" {
		t.Fatalf("got %v, error %v", got, err)
	}
	conn.Close()

	// Now the close comes behind tickets that nobody has read.
	idleWithTickets()
	server.Stop()
	eventually(t, "the close is noticed", func() bool {
		stats := statsOf(t, l)
		return stats.Open == 0 && stats.ClosesByReason[loop.ReasonHungUp.String()] == 1
	})
}
