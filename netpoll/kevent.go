package netpoll

// kevents is the system-call layer under the kqueue back end. The back end builds
// on every system, so that tests can run it on Linux against a model of this layer.
// Errors are bare errnos.
type kevents interface {
	// open returns a new close-on-exec kqueue.
	open() (int, error)
	// change applies one change. With no event list, kevent fails with its error.
	change(kq int, change kevent) error
	// collect fills events, blocking for the first if told to.
	collect(kq int, events []kevent, block bool) (int, error)
	close(kq int) error
}

// A kevent is struct kevent, whose field types and filter numbers vary by system.
// It has no udata: that is a pointer on most systems, too small or unsafe for a token.
type kevent struct {
	fd     int
	filter filter
	flags  uint16
	fflags uint32
	data   int64
}

type filter uint8

const (
	filterRead filter = iota
	filterWrite
)

// These are the same on macOS and every BSD; kevent_bsd.go checks that as it compiles.
const (
	evAdd     = 0x0001
	evDelete  = 0x0002
	evClear   = 0x0020
	evError   = 0x4000
	evEOF     = 0x8000
	noteLowat = 0x0001
)
