package grpcpool_test

import (
	"io"
	"net"
	"testing"

	"golang.org/x/net/http2"
	"google.golang.org/grpc/codes"
)

// turnDownFirstCall answers the first call that arrives with a GOAWAY that leaves
// it unprocessed. Later connections are served.
func (s *server) turnDownFirstCall(t *testing.T) string {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { ln.Close() })
	go func() {
		conn, err := ln.Accept()
		if err != nil {
			return
		}
		defer conn.Close()
		go s.Serve(ln)
		io.CopyN(io.Discard, conn, int64(len(http2.ClientPreface)))
		framer := http2.NewFramer(conn, conn)
		framer.WriteSettings()
		for {
			frame, err := framer.ReadFrame()
			if err != nil {
				return
			}
			if frame.Header().Type == http2.FrameData {
				framer.WriteGoAway(0, http2.ErrCodeNo, nil)
			}
		}
	}()
	return ln.Addr().String()
}

func TestCallThatCrossesAGoAwayIsRepeatedOnACountedSocket(t *testing.T) {
	for _, kind := range kinds {
		l := startLoop(t, 2)
		wantCode(t, kind(within(t, patience), l.client(newServer(t).turnDownFirstCall(t))), codes.OK)
		eventually(t, "both slots are free", func() bool { return l.stats(t).Open == 0 })
		if dials := l.stats(t).Dials; dials != 2 {
			t.Errorf("the loop made %d connections", dials)
		}
	}
}

func TestUnaryCallThatCrossesAGoAwayNeedsNoSecondSlot(t *testing.T) {
	s := newServer(t)
	must(t, unary(within(t, patience), startLoop(t, 1).client(s.turnDownFirstCall(t))))
	if s.calls.Load() != 1 {
		t.Errorf("the server had %d calls", s.calls.Load())
	}
}
