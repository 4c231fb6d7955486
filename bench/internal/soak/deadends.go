package soak

import (
	"errors"
	"fmt"
	"syscall"
)

// deadEnds are loopback ports of our own that lead nowhere.
type deadEnds struct {
	// refusing is bound and does not listen. deaf listens and never accepts, so
	// its first connections stay silent and the later ones hang in connect.
	refusing, deaf string
	fds            []int
}

func openDeadEnds() (*deadEnds, error) {
	e := &deadEnds{}
	err := errors.Join(e.bind(&e.refusing), e.bind(&e.deaf))
	if err == nil {
		err = syscall.Listen(e.fds[1], 1)
	}
	if err != nil {
		e.close()
		return nil, fmt.Errorf("opening the dead ports: %w", err)
	}
	return e, nil
}

func (e *deadEnds) bind(addr *string) error {
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	if err != nil {
		return err
	}
	syscall.CloseOnExec(fd)
	e.fds = append(e.fds, fd)
	if err := syscall.Bind(fd, &syscall.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}); err != nil {
		return err
	}
	bound, err := syscall.Getsockname(fd)
	if err == nil {
		*addr = fmt.Sprint("127.0.0.1:", bound.(*syscall.SockaddrInet4).Port)
	}
	return err
}

func (e *deadEnds) close() { closeAll(e.fds) }

func closeAll(fds []int) {
	for _, fd := range fds {
		_ = syscall.Close(fd) // the descriptor is gone whatever it says
	}
}
