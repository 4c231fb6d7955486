package loop_test

import (
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/berth/berth/loop"
)

func TestTenThousandWatchedConnectionsCostNoGoroutines(t *testing.T) {
	const peers, wave, pathVariable = 10_000, 100, "BERTH_TEST_FAR_ENDS"
	if path := os.Getenv(pathVariable); path != "" {
		p2pHoldFarEnds(t, path)
		return
	}
	var limit syscall.Rlimit
	check(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
	if limit.Cur < peers+200 {
		lacking(t, fmt.Sprint("a limit of only ", limit.Cur, " descriptors"))
	}
	cfg := capped(peers)
	cfg.MaxInbound = peers
	r, path := start(t, cfg), socketPath(t)
	_, err := r.Listen(t.Context(), loop.Contact{Network: "unix", LocalAddr: path})
	check(t, err)

	child := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), pathVariable+"="+path, "GORACE=atexit_sleep_ms=0")
	var output strings.Builder
	child.Stdout, child.Stderr = &output, &output
	orders, err := child.StdinPipe()
	check(t, err)
	check(t, child.Start())
	defer func() {
		orders.Close()
		if err := child.Wait(); err != nil {
			t.Errorf("the far ends: %v\n%s", err, &output)
		}
	}()

	before := runtime.NumGoroutine()
	for open := wave; open <= peers; open += wave {
		fmt.Fprintln(orders, "dial", wave)
		r.untilOpen(open) // stay within the listener's queue
	}
	equal(t, "idle connections", r.stats().Idle, peers)
	until(t, "no more goroutines than before", func() bool { return runtime.NumGoroutine() <= before })
	for _, i := range []int{0, peers / 2, peers - 1} {
		fmt.Fprintln(orders, "speak", i)
		p2pHear(t, receive(t, r.Incoming()), fmt.Sprint("this is ", i))
	}
}

// p2pHoldFarEnds follows the orders on its input, in a process with a descriptor
// limit of its own.
func p2pHoldFarEnds(t *testing.T, path string) {
	var far []net.Conn
	for {
		var order string
		var n int
		if _, err := fmt.Scanln(&order, &n); err != nil {
			wantError(t, err, io.EOF)
			return
		}
		if order == "speak" {
			p2pSay(t, far[n], fmt.Sprint("this is ", n))
			continue
		}
		for range n {
			far = append(far, p2pDial(t, "unix", path))
		}
	}
}

func TestAcceptingSurvivesRunningOutOfDescriptors(t *testing.T) {
	if os.Getenv("BERTH_TEST_ACCEPT_CHILD") == "" {
		child := exec.CommandContext(within(t, 3*patience), os.Args[0], "-test.run=^"+t.Name()+"$")
		child.Env = append(os.Environ(), "BERTH_TEST_ACCEPT_CHILD=1")
		if out, err := child.CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, out)
		}
		return
	}
	r := start(t, capped(4))
	addr := p2pListen(r, nil)
	check(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 64, Max: 64}))
	var hoard []int
	for fd, err := syscall.Dup(1); err != syscall.EMFILE; fd, err = syscall.Dup(1) {
		check(t, err)
		hoard = append(hoard, fd)
	}
	syscall.Close(hoard[0])
	p2pSay(t, p2pDial(t, "tcp", addr), "waiting")

	const pause = 500 * time.Millisecond
	before := p2pCPUTime(t)
	time.Sleep(pause)
	if used := p2pCPUTime(t) - before; used > pause/5 {
		t.Fatalf("the loop spun: it used %v of CPU in %v", used, pause)
	}
	equal(t, "deliveries with no descriptor free", len(r.Incoming()), 0)
	for _, fd := range hoard[1:] {
		syscall.Close(fd)
	}
	// Nothing new arrives to wake the listener. macOS has dropped the connection.
	if runtime.GOOS != "darwin" {
		p2pHear(t, receive(t, r.Incoming()), "waiting")
	}
	p2pSay(t, p2pDial(t, "tcp", addr), "later")
	p2pHear(t, receive(t, r.Incoming()), "later")
}

func p2pCPUTime(t *testing.T) time.Duration {
	var usage syscall.Rusage
	check(t, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
