package sock

import (
	"net"
	"testing"
	"time"
)

func TestPathChecksRunOnlyAfterAWrite(t *testing.T) {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer ln.Close()
	conn, err := net.Dial("tcp", ln.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	s, err := Adopt(conn)
	if err != nil {
		t.Fatal(err)
	}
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
