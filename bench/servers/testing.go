package servers

import (
	"errors"
	"os"
	"testing"
)

// ForTest starts a server that stops when t ends. If it is not installed, t is
// skipped, or fails if CI is set.
func ForTest(t testing.TB, start func() (*Server, error)) *Server {
	t.Helper()
	s, err := start()
	if errors.Is(err, ErrNotInstalled) && os.Getenv("CI") == "" {
		t.Skip(err)
	} else if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Stop)
	return s
}
