package loop_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/berth/berth/loop"
)

// inChild runs body in a process of its own, where it can count and use up
// descriptors. The echo server at addr stays in the parent.
func inChild(t *testing.T, body func(addr string)) {
	const serverVariable = "BERTH_TEST_PARENT_SERVER"
	if addr := os.Getenv(serverVariable); addr != "" {
		body(addr)
		return
	}
	// It is not parallel: from fork to exec the child holds every descriptor, so
	// a listener that another test has closed would go on accepting.
	self, err := os.Executable()
	check(t, err)
	child := exec.CommandContext(t.Context(), self, "-test.v", "-test.timeout=1m", "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), serverVariable+"="+echoServer(t).addr, "GORACE=atexit_sleep_ms=0")
	out, err := child.CombinedOutput()
	if strings.Contains(string(out), "--- SKIP") {
		lacking(t, string(out))
	}
	if err != nil || !strings.Contains(string(out), "--- PASS: "+t.Name()) {
		t.Fatalf("child process: %v\n%s", err, out)
	}
}

func limitDescriptors(t *testing.T) {
	check(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 256, Max: 256}))
}

func openDescriptors() (n int) {
	for fd := range 256 {
		if syscall.Fstat(fd, new(syscall.Stat_t)) != syscall.EBADF {
			n++
		}
	}
	return n
}

// takeAllDescriptors returns a function that gives n of them back.
func takeAllDescriptors(t *testing.T) (free func(n int)) {
	var taken []int
	for {
		fd, err := syscall.Dup(1)
		if err != nil {
			wantError(t, err, syscall.EMFILE)
			break
		}
		taken = append(taken, fd)
	}
	free = func(n int) {
		for _, fd := range taken[:n] {
			syscall.Close(fd)
		}
		taken = taken[n:]
	}
	t.Cleanup(func() { free(len(taken)) })
	return free
}

func TestCapMustFitTheDescriptorLimit(t *testing.T) {
	inChild(t, func(addr string) {
		limitDescriptors(t)
		_, err := loop.New(capped(300))
		wantText(t, err, "300", "256", "RLIMIT_NOFILE")
		r := start(t, loop.DefaultConfig())
		wantText(t, r.Reconfigure(t.Context(), capped(300)), "300", "256")
		r.hold(addr, 200)
	})
}

func TestChurnNeedsNotOneDescriptorBeyondTheCap(t *testing.T) {
	inChild(t, func(addr string) {
		limitDescriptors(t)
		const slots = 8
		r := start(t, capped(slots), (&server{addr: addr}).forAll(), loop.WithEvents(nil), withLink(func(link *loop.Link) {
			// A wrapped connection closes off the reactor.
			if len(link.Peer)%2 == 0 {
				link.Conn = closeHook{link.Conn, runtime.Gosched}
			}
		}))
		// The kernel now refuses the first socket too many.
		takeAllDescriptors(t)(slots)
		together(t, 32, func(i int) error {
			rng := rand.New(rand.NewPCG(1, uint64(i)))
			for range 30 {
				c, err := r.Checkout(t.Context(), fmt.Sprint("peer", rng.IntN(200)))
				if err != nil {
					return err
				}
				if err = echo(c); err != nil {
					return err
				}
				if rng.IntN(10) == 0 {
					c.Close()
				}
				c.Release()
			}
			return nil
		})
		stats := r.stats()
		equal(t, "DialFailures", stats.DialFailures, 0)
		equal(t, "PeakOpen", stats.PeakOpen, slots)
		equal(t, "any evictions", stats.EvictedDirect > 0, true)
	})
}

func TestProcessOutOfDescriptorsBacksOffAndRecovers(t *testing.T) {
	recordEvents(t)
	inChild(t, func(addr string) {
		limitDescriptors(t)
		r := start(t, capped(4))
		free, began := takeAllDescriptors(t), time.Now()
		waiter := r.ask(addr)
		// More failures than a peer has tries: they are not held against it.
		for range 5 {
			wantError(t, r.next(loop.EventConnClosed).Err, syscall.EMFILE)
		}
		_, err := r.Checkout(within(t, brief), addr)
		wantError(t, wantFailure(t, err, loop.ErrTimeout), syscall.EMFILE)
		if dials, took := r.stats().Dials, time.Since(began); time.Duration(dials-1)*10*time.Millisecond > took {
			t.Fatalf("%d dials in %v is a spin", dials, took)
		}
		r.stillWaiting(waiter)
		free(1)
		check(t, echo(r.granted(waiter)))
	})
}

func TestProcessOutOfDescriptorsShedsAnIdleDirectConnection(t *testing.T) {
	recordEvents(t)
	inChild(t, func(addr string) {
		limitDescriptors(t)
		s := &server{t: t, network: "tcp", addr: addr}
		r := start(t, capped(8), s.forAll())
		r.adopt(s, "punched", loop.HolePunched)
		idle := r.leave("idle", 3)
		takeAllDescriptors(t)
		r.use("new")
		r.next(loop.EventConnClosed)
		r.closes(idle[0], loop.ReasonShed)
		equal(t, "Idle", r.stats().Idle, 4)
	})
}

func TestHostNameIsNotTakenForUnknownWhileOutOfDescriptors(t *testing.T) {
	recordEvents(t)
	inChild(t, func(addr string) {
		limitDescriptors(t)
		startNameServer(t, nameAnswer{ips: []string{"127.0.0.1"}})
		r, name := start(t, capped(4)), (&server{addr: addr}).named()
		free, waiter := takeAllDescriptors(t), r.ask(name)
		wantError(t, r.next(loop.EventResolveFailed).Err, syscall.EMFILE)
		r.stillWaiting(waiter)
		free(8)
		check(t, echo(r.granted(waiter)))
	})
}

func TestRunWithoutDescriptorsFailsItsCallers(t *testing.T) {
	inChild(t, func(addr string) {
		limitDescriptors(t)
		// Go's own poller must exist before the descriptors run out.
		start(t, capped(1)).use(addr)
		r := prepare(t, capped(4))
		takeAllDescriptors(t)
		early := aside(func() error { _, err := r.Checkout(t.Context(), addr); return err })
		wantError(t, r.Run(t.Context()), syscall.EMFILE)
		receive(t, r.Done())
		wantFailure(t, receive(t, early), loop.ErrClosed)
	})
}

func TestIdleConnectionsCostNoGoroutines(t *testing.T) {
	inChild(t, func(addr string) {
		r := start(t, capped(100), withLink(func(*loop.Link) {}))
		before := runtime.NumGoroutine()
		r.leave(addr, 100)
		until(t, "the handshakes' goroutines to end", func() bool { return runtime.NumGoroutine() <= before })
		equal(t, "Idle", r.stats().Idle, 100)
	})
}
