package bench

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/berth/berth/loop"
)

const (
	// tracedVariable holds the address that a traced child checks out, or
	// calibration, for a child that makes one system call per operation.
	tracedVariable = "BERTH_BENCH_TRACED"
	calibration    = "calibration"
	// besideWatched, before the address, makes the child keep a watched connection too.
	besideWatched = "watched "

	tracedCheckouts  = 500_000
	testedCheckouts  = 20_000
	calibrationCalls = 1000
	// A child raises marker to start the count and again to end it.
	marker = syscall.SIGUSR1
)

// BenchmarkWarmSyscalls counts every system call of every thread in a child that
// does only warm checkouts. The child has one processor, since with more Go's
// scheduler wakes threads for any channel send. What is left is the runtime's
// housekeeping, which grows with time and not with checkouts.
func BenchmarkWarmSyscalls(b *testing.B) {
	addr := startServers(b).Addr(0)
	calls := 0
	for range b.N {
		calls += countSyscalls(b, addr)
	}
	b.ReportMetric(float64(calls)/float64(b.N*tracedCheckouts), "syscalls/checkout")
	hideTime(b)
}

func TestTracerCountsSystemCalls(t *testing.T) {
	if got := countSyscalls(t, calibration); got < calibrationCalls {
		t.Errorf("counted %d system calls of at least %d", got, calibrationCalls)
	}
}

func TestWarmCheckoutMakesNoSystemCallBesideAWatchedConnection(t *testing.T) {
	// A poll in each tick would be one call for each checkout. The runtime's own
	// calls grow with time, which tracing and the race detector stretch.
	if calls := countSyscalls(t, besideWatched+startServers(t).Addr(0)); calls > testedCheckouts/2 {
		t.Errorf("%d checkouts made %d system calls", testedCheckouts, calls)
	}
}

func runIfTraced() {
	addr, watching := strings.CutPrefix(os.Getenv(tracedVariable), besideWatched)
	if addr == "" {
		return
	}
	work := func() error {
		for range calibrationCalls {
			syscall.Getppid()
		}
		return nil
	}
	if addr != calibration {
		l, err := loop.New(loop.DefaultConfig())
		exitOn(err)
		ctx := context.Background()
		go l.Run(ctx)
		exitOn(cycle(ctx, l, addr, 1))
		checkouts := tracedCheckouts
		if watching {
			conn, err := l.Connect(ctx, "watched", loop.Contact{Addrs: []string{addr}, Handshake: watch})
			exitOn(err)
			conn.Release()
			checkouts = testedCheckouts
		}
		work = func() error { return cycle(ctx, l, addr, checkouts) }
	}
	exitOn(errors.Join(mark(), work(), mark()))
	os.Exit(0)
}

func watch(_ context.Context, link loop.Link) (loop.Link, error) {
	link.Watch = true
	return link, nil
}

func exitOn(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// mark signals its own thread, so that it returns only after the tracer has seen it.
func mark() error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	return syscall.Tgkill(os.Getpid(), syscall.Gettid(), marker)
}

func countSyscalls(tb testing.TB, job string) int {
	// Only the thread that started a traced child may steer it.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()

	program, err := os.Executable()
	must(tb, err)
	child := exec.Command(program)
	child.Env, child.Stderr = append(os.Environ(), tracedVariable+"="+job, "GOMAXPROCS=1"), os.Stderr
	child.SysProcAttr = &syscall.SysProcAttr{Ptrace: true, Setpgid: true, Pdeathsig: syscall.SIGKILL}
	err = child.Start()
	if errors.Is(err, syscall.EPERM) && os.Getenv("CI") == "" {
		tb.Skip("this system does not let a process trace its child")
	}
	must(tb, err)
	defer child.Process.Release()
	calls, err := trace(child.Process.Pid)
	must(tb, err)
	return calls
}

// trace follows a child that has stopped at its exec, until it exits.
func trace(pid int) (calls int, err error) {
	const syscallStop = syscall.SIGTRAP | 0x80
	stops, counting := 0, false
	for first := true; ; first = false {
		var status syscall.WaitStatus
		thread, err := syscall.Wait4(-pid, &status, syscall.WALL, nil)
		if err == nil && first {
			err = syscall.PtraceSetOptions(pid, syscall.PTRACE_O_TRACECLONE|syscall.PTRACE_O_TRACESYSGOOD)
		}
		switch {
		case err != nil:
			return 0, err
		case status.Stopped():
		case thread != pid:
			continue
		case status.ExitStatus() != 0:
			return 0, fmt.Errorf("the traced child ended with wait status %#x", status)
		default:
			return stops / 2, nil // a call stops on the way in and on the way out
		}
		var deliver syscall.Signal
		switch signal := status.StopSignal(); signal {
		case syscallStop:
			if counting {
				stops++
			}
		case marker:
			counting = !counting
		case syscall.SIGTRAP, syscall.SIGSTOP: // an exec, a clone or a new thread
		default:
			deliver = signal
		}
		_ = syscall.PtraceSyscall(thread, int(deliver)) // fails if the child is exiting
	}
}
