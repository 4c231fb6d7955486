package descriptors

import (
	"net"
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

func openFiles(t *testing.T, n int) (files []*os.File) {
	t.Helper()
	for range n {
		f, err := os.Open(os.DevNull)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { f.Close() })
		files = append(files, f)
	}
	return files
}

func TestCountsTellSocketsFromFiles(t *testing.T) {
	openFiles(t, 1) // starts Go's poller, which has descriptors of its own
	open, sockets := Open(), Sockets()
	openFiles(t, 3)
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer ln.Close()
	if open, sockets = Open()-open, Sockets()-sockets; open != 4 || sockets != 1 {
		t.Errorf("counted %d more descriptors and %d more sockets, want 4 and 1", open, sockets)
	}
}

func TestMeterSeesAnExcessThatHasPassed(t *testing.T) {
	high, err := unix.FcntlInt(openFiles(t, 1)[0].Fd(), unix.F_DUPFD_CLOEXEC, 200)
	if err != nil {
		t.Fatal(err)
	}
	defer unix.Close(high)

	m := StartMeter()
	files := openFiles(t, 20)
	// Opening before closing is one too many, if only for a moment.
	openFiles(t, 1)
	files[0].Close()
	if got := m.Stop() - m.Before(); got != 21 {
		t.Errorf("the peak is %d above the start, want 21", got)
	}
}

func TestMeterIgnoresTurnover(t *testing.T) {
	openFiles(t, 1)
	m := StartMeter()
	files := openFiles(t, 20)
	for i := range 2000 {
		files[i%20].Close()
		files[i%20] = openFiles(t, 1)[0]
	}
	if got := m.Stop() - m.Before(); got != 20 {
		t.Errorf("the peak is %d above the start, want 20", got)
	}
}
