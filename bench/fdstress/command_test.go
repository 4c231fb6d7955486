package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"flag"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/berth/berth/loop"
)

const asCommand = "FDSTRESS_TEST_AS_COMMAND"

// The command lowers its descriptor limit, so the tests run it as a child.
func TestMain(m *testing.M) {
	if os.Getenv(asCommand) != "" {
		main()
	}
	// The commands mostly wait, but each needs some of a core to fill its pool in time.
	_ = flag.Set("test.parallel", "4") // m.Run parses the command line after this
	os.Exit(m.Run())
}

func command(t *testing.T, args ...string) *exec.Cmd {
	t.Helper()
	program, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env, cmd.Dir = append(os.Environ(), asCommand+"=1"), t.TempDir()
	return cmd
}

func output(t *testing.T, wantStatus int, args ...string) (stdout, stderr string) {
	t.Helper()
	var out, errs strings.Builder
	cmd := command(t, args...)
	cmd.Stdout, cmd.Stderr = &out, &errs
	if err := cmd.Run(); cmd.ProcessState.ExitCode() != wantStatus {
		t.Fatalf("%q: got %v, want exit status %d\n%s%s", args, err, wantStatus, &out, &errs)
	}
	return out.String(), errs.String()
}

func decoded[T report](t *testing.T, args ...string) (r T) {
	t.Helper()
	stdout, _ := output(t, exitPassed, append(args, "-json")...)
	if err := json.Unmarshal([]byte(stdout), &r); err != nil {
		t.Fatalf("%v in\n%s", err, stdout)
	}
	return r
}

func written(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "input")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestPoolKeepsItsCapWhereTheMapRunsOut(t *testing.T) {
	t.Parallel()
	c := decoded[*comparison](t, "-duration", "1s", "-nofile", "64", "-callers", "100", "-config", written(t, "max_connections = 20"))
	r := c.Berth
	if r.PeakDescriptors != r.DescriptorsBefore+20 || r.Stats.PeakOpen != 20 {
		t.Errorf("descriptors went from %d to %d and the pool counted %d, want 20 more and 20", r.DescriptorsBefore, r.PeakDescriptors, r.Stats.PeakOpen)
	}
	if r.Asked != r.Served+r.TimedOut || r.Stats.Checkouts != uint64(r.Served) {
		t.Errorf("%d asked, %d served and %d timed out, and the pool served %d", r.Asked, r.Served, r.TimedOut, r.Stats.Checkouts)
	}
	if r.Stats.EvictedDirect == 0 || r.AdoptedPunched != 2 || r.Stats.EvictedPunched != 0 {
		t.Errorf("evicted %d direct and %d of %d punched, want some and 0 of 2", r.Stats.EvictedDirect, r.Stats.EvictedPunched, r.AdoptedPunched)
	}
	if m := c.Unbounded; m.RanOut == nil || m.OutOfDescriptors == 0 || m.PeakDescriptors != 64 {
		t.Errorf("the map did not run out at 64: %+v", m)
	}
}

func TestOutputInAPipeIsPlain(t *testing.T) {
	t.Parallel()
	stdout, stderr := output(t, exitPassed, "-duration", "300ms", "-peers", "3", "-callers", "4")
	for _, want := range []string{"3 peers", "Peak descriptors", "a second", "reused", "of capacity", "Evicted direct", "did not run out", "\nPASS  "} {
		if !strings.Contains(stdout, want) {
			t.Errorf("%q is missing from\n%s", want, stdout)
		}
	}
	if stderr != "" || strings.ContainsFunc(stdout, func(r rune) bool { return r != '\n' && (r < ' ' || r > '~') }) {
		t.Errorf("want plain lines and no errors; got %q and %q", stdout, stderr)
	}
}

func TestTargetsAreReachedAndSentNothing(t *testing.T) {
	t.Parallel()
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer ln.Close()
	target := ln.Addr().String()
	list := written(t, target)
	c := decoded[*comparison](t, "-duration", "1s", "-callers", "1", "-targets", list)
	if c.Peers != 1 || c.Berth.PeersReached != 1 || c.Berth.Stats.Dials != 1 {
		t.Errorf("reached %d of %d targets in %d dials, want 1 each", c.Berth.PeersReached, c.Peers, c.Berth.Stats.Dials)
	}
	conn, err := ln.Accept()
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	if got, err := io.ReadAll(conn); len(got) > 0 || err != nil {
		t.Errorf("the target got %q, %v", got, err)
	}

	paused := written(t, "[peers.'"+target+"']\npaused = true")
	stdout, _ := output(t, exitFailed, "-duration", "1s", "-config", paused, "-targets", list)
	if !strings.Contains(stdout, "Unreachable\n  "+target) || !strings.Contains(stdout, loop.ErrPaused.Error()) {
		t.Errorf("the unreachable target or its cause is missing from\n%s", stdout)
	}
}

func TestBadInputStopsBeforeTheRun(t *testing.T) {
	for want, args := range map[string][]string{
		"RLIMIT_NOFILE is 100": {"-nofile", "100"},
		"-config: ":            {"-config", written(t, "max_conections = 5")},
		"input:2: ":            {"-targets", written(t, "\nlocalhost")},
		"no such file":         {"-targets", "missing.txt"},
	} {
		if stdout, stderr := output(t, exitCannotRun, args...); stdout != "" || !strings.Contains(stderr, want) {
			t.Errorf("%q: got %q and %q, want only an error that says %q", args, stdout, stderr, want)
		}
	}
}

func TestServersEndWithTheCommand(t *testing.T) {
	t.Parallel()
	for signal, wantStatus := range map[syscall.Signal]int{syscall.SIGINT: exitInterrupted, syscall.SIGKILL: -1} {
		cmd := command(t, "-duration", "10m", "-callers", "4")
		// The servers share standard error, so Wait returns only when they have gone.
		cmd.Stderr, cmd.WaitDelay = new(bytes.Buffer), time.Minute
		stdout, err := cmd.StdoutPipe()
		if err != nil || cmd.Start() != nil {
			t.Fatal("cannot start the command", err)
		}
		lines := bufio.NewReader(stdout)
		if _, err := lines.ReadString('\n'); err != nil {
			t.Fatal(err)
		}
		signalled := time.Now()
		cmd.Process.Signal(signal)
		rest, _ := io.ReadAll(lines)
		if err := cmd.Wait(); cmd.ProcessState.ExitCode() != wantStatus || time.Since(signalled) >= cmd.WaitDelay {
			t.Errorf("%v: got %v after %v, want status %d and no server left", signal, err, time.Since(signalled), wantStatus)
		}
		if signal == syscall.SIGINT && !bytes.Contains(rest, []byte("INTERRUPTED")) {
			t.Errorf("no summary after Ctrl-C:\n%s", rest)
		}
	}
}

func TestChaosLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	c := decoded[*chaosRun](t, "-chaos", "-duration", "3s", "-nofile", "80", "-callers", "40", "-config", written(t, "max_connections = 16"))
	if c.PeakSockets != 16 || c.RepliesChecked == 0 || c.Asked != c.Served+c.Failed || c.Injected["cancellations"] == 0 {
		t.Errorf("the run did not fill the pool, check replies and cancel checkouts: %+v", c.Result)
	}
}
