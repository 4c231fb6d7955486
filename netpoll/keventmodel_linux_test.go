package netpoll

import (
	"slices"
	"sync"
	"testing"

	"golang.org/x/sys/unix"
)

// A KeventDialect holds the ways in which one kernel's kevent differs from another's.
type KeventDialect struct {
	// LowWaterLimit, if set, is the size of a socket's buffer, to which macOS
	// lowers a NOTE_LOWAT mark. A datagram socket can fill it exactly.
	LowWaterLimit int64
	// Signals makes every second call fail with EINTR.
	Signals bool
}

// keventModel follows the kqueue(2) manuals of FreeBSD and macOS, over Linux's
// sockets. It keeps the queues and runs the filters itself; epoll only tells it
// that something happened to a socket. One goroutine at a time may block in it.
type keventModel struct {
	KeventDialect
	mu     sync.Mutex
	queues map[int]*modelQueue
	calls  int
	// activity holds an epoll descriptor for each filter.
	activity [2]int
	// queued is an eventfd that wakes a blocked call.
	queued int
}

type modelQueue struct {
	fd      int
	notes   map[noteKey]*note
	pending []*note
}

type noteKey struct {
	fd     int
	filter filter
}

// A note is a registered kevent.
type note struct {
	kevent
	// file tells the descriptor from a later one with the same number.
	file uint64
}

// OpenOnModel returns a Poller with the kqueue back end, on a model of its own.
func OpenOnModel(t *testing.T, d KeventDialect) (*Poller, error) {
	m := newKeventModel(t, d)
	b, err := openKqueue(m, m)
	return &Poller{b}, err
}

func newKeventModel(t *testing.T, d KeventDialect) *keventModel {
	keep := func(fd int, err error) int {
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { unix.Close(fd) })
		return fd
	}
	return &keventModel{
		KeventDialect: d,
		queues:        map[int]*modelQueue{},
		activity:      [2]int{keep(unix.EpollCreate1(unix.EPOLL_CLOEXEC)), keep(unix.EpollCreate1(unix.EPOLL_CLOEXEC))},
		queued:        keep(unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)),
	}
}

func (m *keventModel) open() (int, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC) // only takes up a number
	if err == nil {
		m.queues[fd] = &modelQueue{fd: fd, notes: map[noteKey]*note{}}
	}
	return fd, err
}

func (m *keventModel) close(kq int) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.queues[kq] == nil {
		return unix.EBADF
	}
	delete(m.queues, kq)
	return unix.Close(kq)
}

func (m *keventModel) change(kq int, c kevent) error {
	_, err := m.kevent(kq, []kevent{c}, nil, false)
	return err
}

func (m *keventModel) collect(kq int, events []kevent, block bool) (int, error) {
	return m.kevent(kq, nil, events, block)
}

func (m *keventModel) kevent(kq int, changes, events []kevent, block bool) (int, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	q := m.queues[kq]
	if q == nil {
		return 0, unix.EBADF
	}
	m.catchUp()
	failed := 0
	for _, c := range changes {
		errno := m.apply(q, c)
		if errno == 0 {
			continue
		}
		// A failure goes in the event list if there is room, and else ends the call.
		if failed == len(events) {
			return 0, errno
		}
		c.flags, c.data = evError, int64(errno)
		events[failed] = c
		failed++
	}
	if failed > 0 {
		return failed, nil
	}
	if m.calls++; m.Signals && m.calls%2 == 1 {
		return 0, unix.EINTR // the changes stand
	}
	for {
		if n := m.retrieve(q, events); n > 0 || !block {
			return n, nil
		}
		m.sleep()
	}
}

func (m *keventModel) sleep() {
	unix.Read(m.queued, make([]byte, 8))
	var sources []unix.PollFd
	for _, fd := range append(m.activity[:], m.queued) {
		sources = append(sources, unix.PollFd{Fd: int32(fd), Events: unix.POLLIN})
	}
	m.mu.Unlock()
	unix.Poll(sources, -1)
	m.mu.Lock()
	m.catchUp()
}

func (m *keventModel) apply(q *modelQueue, c kevent) unix.Errno {
	key, file := noteKey{c.fd, c.filter}, fileOf(c.fd)
	n := q.notes[key]
	switch {
	case file == 0:
		return unix.EBADF
	case n == nil && c.flags&evAdd == 0:
		return unix.ENOENT
	case c.flags&evDelete != 0:
		q.drop(n)
		return 0
	case n == nil:
		n = &note{kevent: c, file: file}
		q.notes[key] = n
		masks := [...]uint32{filterRead: unix.EPOLLIN | unix.EPOLLRDHUP, filterWrite: unix.EPOLLOUT}
		// EEXIST means that an earlier note has subscribed already.
		unix.EpollCtl(m.activity[c.filter], unix.EPOLL_CTL_ADD, c.fd,
			&unix.EpollEvent{Events: masks[c.filter] | unix.EPOLLET, Fd: int32(c.fd)})
	}
	// EV_ADD takes over a live note, where epoll would give EEXIST.
	n.fflags, n.data = c.fflags, c.data
	m.catchUp() // or the subscription's first report would pass for new activity
	m.trigger(q, n)
	return 0
}

// fileOf returns 0 for a closed descriptor.
func fileOf(fd int) uint64 {
	var stat unix.Stat_t
	unix.Fstat(fd, &stat)
	return stat.Ino
}

func (q *modelQueue) drop(n *note) {
	delete(q.notes, noteKey{n.fd, n.filter})
	q.pending = slices.DeleteFunc(q.pending, func(other *note) bool { return other == n })
}

// catchUp does what a kernel would have done since the last call: it removes the
// notes of closed descriptors, and runs the filters of sockets that saw activity.
func (m *keventModel) catchUp() {
	for _, q := range m.queues {
		for _, n := range q.notes {
			if fileOf(n.fd) != n.file {
				q.drop(n)
			}
		}
	}
	var batch [1]unix.EpollEvent
	for f, activity := range m.activity {
		for {
			if n, _ := uninterrupted(func() (int, error) { return unix.EpollWait(activity, batch[:], 0) }); n <= 0 {
				break
			}
			m.notify(noteKey{int(batch[0].Fd), filter(f)})
		}
	}
}

func (m *keventModel) notify(key noteKey) {
	for _, q := range m.queues {
		if n := q.notes[key]; n != nil {
			m.trigger(q, n)
		}
	}
}

// trigger queues n, at most once, if its filter holds.
func (m *keventModel) trigger(q *modelQueue, n *note) {
	if _, holds := m.runFilter(n); !holds || slices.Contains(q.pending, n) {
		return
	}
	q.pending = append(q.pending, n)
	unix.Write(m.queued, []byte{1, 0, 0, 0, 0, 0, 0, 1})
	m.notify(noteKey{q.fd, filterRead})
}

// retrieve runs each filter again. Without EV_CLEAR a note that holds stays queued.
func (m *keventModel) retrieve(q *modelQueue, events []kevent) (found int) {
	for left := len(q.pending); left > 0 && found < len(events); left-- {
		n := q.pending[0]
		q.pending = q.pending[1:]
		event, holds := m.runFilter(n)
		if !holds {
			continue
		}
		events[found] = event
		found++
		if n.flags&evClear == 0 {
			q.pending = append(q.pending, n)
		}
	}
	return found
}

func (m *keventModel) runFilter(n *note) (event kevent, holds bool) {
	event = kevent{fd: n.fd, filter: n.filter, flags: n.flags}
	if inner := m.queues[n.fd]; inner != nil {
		event.data = int64(len(inner.pending))
		return event, event.data > 0
	}
	query := []unix.PollFd{{Fd: int32(n.fd), Events: unix.POLLIN | unix.POLLOUT | unix.POLLRDHUP}}
	uninterrupted(func() (int, error) { return unix.Poll(query, 0) })
	is := func(state int16) bool { return query[0].Revents&state != 0 }
	if is(unix.POLLHUP) || n.filter == filterRead && is(unix.POLLRDHUP) {
		event.flags |= evEOF
	}
	// An error fires both filters, but sets EV_EOF only if it ended the stream.
	broken := event.flags&evEOF != 0 || is(unix.POLLERR)
	if n.filter == filterWrite {
		return event, broken || is(unix.POLLOUT)
	}
	if listening, _ := unix.GetsockoptInt(n.fd, unix.SOL_SOCKET, unix.SO_ACCEPTCONN); listening != 0 {
		event.data = 1 // Linux does not tell the backlog's length
		return event, is(unix.POLLIN)
	}
	unread, _ := unix.IoctlGetUint32(n.fd, unix.SIOCINQ)
	event.data = int64(unread)
	if n.fflags&noteLowat == 0 {
		return event, broken || is(unix.POLLIN)
	}
	mark := n.data
	if m.LowWaterLimit > 0 {
		mark = min(mark, m.LowWaterLimit)
	}
	return event, broken || event.data >= mark
}
