package netpoll

import (
	"cmp"
	"net"
	"os"
)

// A sentinelQueue is an outer kqueue in which Wait blocks, since Go's poller
// cannot watch a kqueue. It watches the inner one and a pipe, both level-triggered,
// so it takes no event from the inner one and an interrupt lasts.
type sentinelQueue struct {
	sys             kevents
	fd, inner       int
	pipeOut, pipeIn *os.File
	interrupted     bool
	// vacant holds a value while no wait is running, and is closed by close. It
	// keeps wait from using fd once that number may belong to someone else.
	vacant chan struct{}
}

func openSentinelQueue(sys kevents, inner int) (*sentinelQueue, error) {
	fd, err := sys.open()
	if err != nil {
		return nil, os.NewSyscallError("kqueue", err)
	}
	s := &sentinelQueue{sys: sys, fd: fd, inner: inner, vacant: make(chan struct{}, 1)}
	s.vacant <- struct{}{}
	if s.pipeOut, s.pipeIn, err = os.Pipe(); err != nil {
		sys.close(fd)
		return nil, err
	}
	for _, watched := range []int{inner, int(s.pipeOut.Fd())} {
		if err := applyChange(sys, fd, kevent{fd: watched, filter: filterRead, flags: evAdd}); err != nil {
			s.close()
			return nil, err
		}
	}
	return s, nil
}

func (s *sentinelQueue) wait() error {
	if _, open := <-s.vacant; !open {
		return net.ErrClosed
	}
	defer func() { s.vacant <- struct{}{} }()
	var events [2]kevent
	n, err := uninterrupted(func() (int, error) { return s.sys.collect(s.fd, events[:], true) })
	if err != nil {
		return os.NewSyscallError("kevent", err)
	}
	for _, got := range events[:n] {
		if got.fd != s.inner {
			return net.ErrClosed
		}
	}
	return nil
}

func (s *sentinelQueue) interrupt() {
	if !s.interrupted {
		s.interrupted = true
		s.pipeIn.Write([]byte{0}) // the pipe is empty and has its reader: no failure, no SIGPIPE
	}
}

func (s *sentinelQueue) close() error {
	s.interrupt()
	<-s.vacant
	close(s.vacant)
	return cmp.Or(s.sys.close(s.fd), s.pipeOut.Close(), s.pipeIn.Close())
}
