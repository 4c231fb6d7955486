package loop_test

import (
	"errors"
	"net"
	"os"
	"os/exec"
	"syscall"
	"testing"
)

// Package os ends a program that gets EPIPE on descriptor 1 or 2.
func TestWriteToADeadPeerIsOnlyAnErrorWithStandardOutputClosed(t *testing.T) {
	const inChild = "BERTH_TEST_NO_STDOUT"
	if os.Getenv(inChild) == "" {
		child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$", "-test.timeout=2m")
		child.Env = append(os.Environ(), inChild+"=1")
		if output, err := child.CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, output)
		}
		return
	}
	// Until it accepts, this listener takes no descriptor that the pool could have had.
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	r := start(t, capped(1))
	check(t, os.Stdout.Close())
	c := r.checkout(ln.Addr().String())
	ln.Close()
	until(t, "EPIPE", func() bool {
		_, err := c.Write([]byte{1})
		return errors.Is(err, syscall.EPIPE)
	})
}
