package loop_test

import (
	"errors"
	"io/fs"
	"os"
	"strings"
	"testing"

	"github.com/berth/berth/loop"
)

// On Linux "@name" is an abstract socket, so a file of that name is somebody else's.
func TestClosingAUnixListenerRemovesOnlyItsOwnFile(t *testing.T) {
	t.Chdir(t.TempDir())
	own := socketPath(t)
	abstract := "@berth-" + strings.ReplaceAll(own, "/", "-")
	check(t, os.WriteFile(abstract, nil, 0o600))
	r := start(t, capped(4))
	for _, path := range []string{own, abstract} {
		ln, err := r.Listen(t.Context(), loop.Contact{Network: "unix", LocalAddr: path})
		check(t, err)
		check(t, ln.Close())
	}

	_, err := os.Stat(own)
	equal(t, "the socket's file is gone", errors.Is(err, fs.ErrNotExist), true)
	_, err = os.Stat(abstract)
	check(t, err)
}
