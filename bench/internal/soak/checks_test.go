package soak

import (
	"net"
	"strings"
	"testing"
	"time"

	"github.com/berth/berth/bench/internal/echo"
	"github.com/berth/berth/loop"
)

// A whole run needs a process to itself, so the tests of fdstress make it. These
// show that the checks can fail.

func wantBroken(t *testing.T, s *soak, p promise) {
	t.Helper()
	var r Result
	s.report(&r)
	if len(r.Broken) != 1 || !strings.HasPrefix(r.Broken[0], promiseNames[p]) {
		t.Errorf("got %q, want only %q", r.Broken, promiseNames[p])
	}
}

func TestOneSocketTooManyIsABreach(t *testing.T) {
	s := &soak{Options: Options{Config: loop.Config{MaxConnections: 2}}}
	w := newWarden(s)
	for range 3 {
		ln, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		defer ln.Close()
		w.count()
	}
	wantBroken(t, s, capBreach)
	if n := s.breaches[capBreach].count.Load(); n != 1 {
		t.Errorf("%d breaches, want one for the third socket", n)
	}
}

func TestEachRequestNeedsExactlyOneAnswer(t *testing.T) {
	for p, answers := range map[promise]int{lostAnswer: 0, doubleAnswer: 2} {
		c := newCaller(&soak{Options: Options{Peers: 10}}, 0)
		c.asked.Add(1)
		c.owed[1] = 7
		for range answers {
			c.replies <- loop.Result{Err: &loop.CheckoutError{Peer: "7"}, Tag: 1}
		}
		c.expectNoMoreAnswers()
		wantBroken(t, c.soak, p)
	}
}

func TestReplyWithAnotherNonceIsCrossed(t *testing.T) {
	client, server := net.Pipe()
	defer client.Close()
	defer server.Close()
	go func() {
		server.Read(make([]byte, 64))
		echo.Request{Nonce: 2}.Send(server)
	}()
	s := &soak{}
	s.exchange(client, echo.Request{Nonce: 1}, time.Minute)
	wantBroken(t, s, crossedReply)
}

func TestHeapMayWarmUpAndWobbleButNotClimb(t *testing.T) {
	const mib = 1 << 20
	for name, c := range map[string]struct {
		at   func(i uint64) uint64
		flat bool
	}{
		"warm-up": {func(i uint64) uint64 { return min(i, 10) * mib }, true},
		"wobble":  {func(i uint64) uint64 { return (2 + i%5) * mib }, true},
		"climb":   {func(i uint64) uint64 { return 2*mib + i*mib/2 }, false},
	} {
		var samples []uint64
		for i := range uint64(heapSamples) {
			samples = append(samples, c.at(i))
		}
		if got := heapOf(samples).flat(); got != c.flat {
			t.Errorf("%s: flat is %v, want %v", name, got, c.flat)
		}
	}
}
