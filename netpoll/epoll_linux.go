package netpoll

import (
	"net"
	"os"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

type epoll struct {
	fd int
	// file puts fd in Go's own poller, so that wait holds no thread.
	file   *os.File
	parked syscall.RawConn
	batch  []unix.EpollEvent
}

// EPOLLHUP and EPOLLERR are always reported.
var epollMasks = [...]uint32{
	Hangup:   unix.EPOLLET | unix.EPOLLRDHUP,
	Readable: unix.EPOLLET | unix.EPOLLRDHUP | unix.EPOLLIN,
	Writable: unix.EPOLLET | unix.EPOLLRDHUP | unix.EPOLLOUT,
}

func openBackend() (backend, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("epoll_create1", err)
	}
	// os.NewFile gives only non-blocking descriptors to Go's poller.
	if err := unix.SetNonblock(fd, true); err != nil {
		unix.Close(fd)
		return nil, os.NewSyscallError("fcntl", err)
	}
	file := os.NewFile(uintptr(fd), "epoll")
	// NewFile hides a failure to register; only a deadline reveals it.
	if err := file.SetReadDeadline(time.Time{}); err != nil {
		file.Close()
		return nil, os.NewSyscallError("epoll_ctl", err)
	}
	parked, _ := file.SyscallConn() // fails only for a nil file
	return &epoll{fd: fd, file: file, parked: parked}, nil
}

func (e *epoll) add(fd int, t Token, in Interest) error {
	return e.control(unix.EPOLL_CTL_ADD, fd, t, in)
}

func (e *epoll) modify(fd int, t Token, in Interest) error {
	return e.control(unix.EPOLL_CTL_MOD, fd, t, in)
}

func (e *epoll) remove(fd int) error {
	return e.control(unix.EPOLL_CTL_DEL, fd, 0, Hangup)
}

func (e *epoll) control(op, fd int, t Token, in Interest) error {
	// Fd and Pad are the two halves of the kernel's 64 bits of user data.
	event := unix.EpollEvent{Events: epollMasks[in], Fd: int32(t), Pad: int32(t >> 32)}
	return os.NewSyscallError("epoll_ctl", unix.EpollCtl(e.fd, op, fd, &event))
}

func (e *epoll) poll(events []Event) (int, error) {
	e.batch = slices.Grow(e.batch[:0], len(events))[:len(events)]
	n, err := uninterrupted(func() (int, error) { return unix.EpollWait(e.fd, e.batch, 0) })
	if err != nil {
		return 0, os.NewSyscallError("epoll_wait", err)
	}
	for i, got := range e.batch[:n] {
		events[i] = Event{
			Token:  Token(uint32(got.Fd)) | Token(uint32(got.Pad))<<32,
			Hangup: got.Events&(unix.EPOLLRDHUP|unix.EPOLLHUP|unix.EPOLLERR) != 0,
		}
	}
	return n, nil
}

func (e *epoll) wait() error {
	var failure error
	// Go's poller is edge-triggered, and Read forgets earlier edges. Events that
	// are already queued bring no new one, so look for them before each park.
	err := e.parked.Read(func(fd uintptr) (ready bool) {
		ready, failure = hasInput(int(fd))
		return ready || failure != nil
	})
	if err != nil { // the deadline that interrupt set, or a closed file
		return net.ErrClosed
	}
	return failure
}

func (e *epoll) interrupt() {
	e.file.SetReadDeadline(time.Unix(1, 0)) // fails only once closed, which ends wait too
}

func (e *epoll) close() error {
	if e.fd < 0 {
		return os.NewSyscallError("close", unix.EBADF)
	}
	e.fd = -1
	return os.NewSyscallError("close", e.file.Close())
}
