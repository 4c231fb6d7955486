package sock

import (
	"net"
	"testing"
	"time"
)

func adoptedSocket(t *testing.T) *Socket {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { ln.Close() })
	conn, err := net.Dial("tcp", ln.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	s, err := Adopt(conn)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func TestPathChecksRunOnlyAfterAWrite(t *testing.T) {
	s := adoptedSocket(t)
	s.Tune(time.Second)
	for range 2 {
		if s.pathTimer.Stop() {
			t.Fatal("the timer runs with nothing outstanding")
		}
		if _, err := s.Write([]byte{1}); err != nil || !s.is(socketChecking) {
			t.Fatalf("a write, with error %v, started no checks", err)
		}
		for deadline := time.Now().Add(20 * time.Second); s.is(socketChecking); time.Sleep(10 * time.Millisecond) {
			if time.Now().After(deadline) {
				t.Fatal("the checks go on after the data was acknowledged")
			}
		}
	}
}

// A slowStream stays in Write with nothing outstanding, as a long write does
// whenever the other end has caught up with it.
type slowStream struct {
	stream
	during func()
}

func (s slowStream) Write(p []byte) (int, error) {
	s.during()
	return len(p), nil
}

func TestPathChecksGoOnDuringALongWrite(t *testing.T) {
	s := adoptedSocket(t)
	s.Tune(time.Hour)
	s.stream = slowStream{s.stream, func() {
		for range 3 {
			s.checkPath()
		}
		if !s.is(socketChecking) {
			t.Error("the checks stopped before the write had ended")
		}
	}}
	s.Write([]byte{1})
}
