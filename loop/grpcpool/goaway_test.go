package grpcpool_test

import (
	"context"
	"io"
	"net"
	"sync/atomic"
	"testing"

	"github.com/berth/berth/loop"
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
		eventually(t, "only the second connection is left, idle", func() bool { return l.stats(t).Open == 1 && l.stats(t).Idle == 1 })
		if dials := l.stats(t).Dials; dials != 2 {
			t.Errorf("the loop made %d connections", dials)
		}
	}
}

func TestCallThatCrossesAGoAwayNeedsNoSecondSlot(t *testing.T) {
	for _, kind := range kinds {
		must(t, kind(within(t, patience), startLoop(t, 1).client(newServer(t).turnDownFirstCall(t))))
	}
}

func TestCallThatCrossesAGoAwayKeepsItsPeersSettings(t *testing.T) {
	const target, name = "127.0.0.1:1", "grpc://127.0.0.1:1"
	var tunnels, closed atomic.Int32
	l, addr := startLoop(t, 2), newServer(t).turnDownFirstCall(t)
	must(t, l.SetPeer(t.Context(), name, loop.PeerConfig{Contact: &loop.Contact{Dial: func(context.Context) (loop.Link, error) {
		tunnels.Add(1)
		conn, err := net.Dial("tcp", addr)
		return loop.Link{Conn: conn, Session: countedSession{&closed}}, err
	}}}))
	must(t, kinds[3](within(t, patience), l.client(target)))
	l.stop()
	if tunnels.Load() != 2 || closed.Load() != 2 {
		t.Errorf("%d tunnels were opened and %d closed, want 2", tunnels.Load(), closed.Load())
	}
}

type countedSession struct{ closed *atomic.Int32 }

func (s countedSession) Close(context.Context) error {
	s.closed.Add(1)
	return nil
}
