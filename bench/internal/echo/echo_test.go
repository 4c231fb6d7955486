package echo

import (
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"testing"
	"time"
)

func TestMain(m *testing.M) {
	ServeIfChild()
	os.Exit(m.Run())
}

func started(t *testing.T) *Servers {
	t.Helper()
	s, err := Start()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Close)
	return s
}

func dial(t *testing.T, s *Servers) *net.TCPConn {
	t.Helper()
	conn, err := net.Dial("tcp", s.Addr(0))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	conn.SetDeadline(time.Now().Add(time.Minute))
	return conn.(*net.TCPConn)
}

func expect(t *testing.T, what string, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func TestCrossedRepliesAreNoticed(t *testing.T) {
	conn := dial(t, started(t))
	expect(t, "own reply", Request{Peer: 7, Nonce: 1}.Exchange(conn), nil)
	expect(t, "another peer's connection", Request{Peer: 8, Nonce: 2}.Exchange(conn), ErrCrossed)
	expect(t, "send", Request{Peer: 7, Nonce: 3}.Send(conn), nil)
	expect(t, "an earlier request's reply", Request{Peer: 7, Nonce: 4}.Exchange(conn), ErrCrossed)
}

func TestServersMisbehaveAsTold(t *testing.T) {
	s := started(t)
	expect(t, "reset", Request{Conduct: Reset}.Exchange(dial(t, s)), syscall.ECONNRESET)
	for _, conduct := range []Conduct{Stall, StaySilent} {
		conn := dial(t, s)
		conn.SetDeadline(time.Now().Add(50 * time.Millisecond))
		expect(t, "no whole reply", Request{Conduct: conduct}.Exchange(conn), os.ErrDeadlineExceeded)
	}
	conn := dial(t, s)
	expect(t, "last reply", Request{Conduct: AnswerAndHangUp}.Exchange(conn), nil)
	_, err := receive(conn)
	expect(t, "after the last reply", err, io.EOF)
}

func TestClosingClientIsResetAndSoSkipsTimeWait(t *testing.T) {
	conn := dial(t, started(t))
	conn.CloseWrite()
	_, err := receive(conn)
	expect(t, "the answer to a FIN", err, syscall.ECONNRESET)
}

func TestRestartKillsConnectionsAndKeepsPorts(t *testing.T) {
	s := started(t)
	old := dial(t, s)
	expect(t, "before", Request{}.Exchange(old), nil)
	expect(t, "restart", s.Restart(), nil)
	if (Request{}).Exchange(old) == nil {
		t.Error("a connection outlived its server")
	}
	expect(t, "after", Request{}.Exchange(dial(t, s)), nil)
}
