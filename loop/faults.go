package loop

import (
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"syscall"

	"github.com/berth/berth/pool"
)

// Permanent marks an error from a [Resolver] or [Handshake] as not worth a
// retry. The peer's waiters fail with it at once. Permanent(nil) is nil.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return &permanentError{err}
}

type permanentError struct{ error }

func (e *permanentError) Unwrap() error { return e.error }

// A failure is an error sorted by whose fault it is. Sorting calls the error's
// methods, so for a hook's error it is done on the hook's goroutine.
type failure struct {
	err   error
	fault pool.Fault
}

func hookFailure(name string, err error) (f failure) {
	defer func() {
		if v := recover(); v != nil {
			f = failure{fmt.Errorf("%s returned a %T whose methods panic: %v", name, err, v), pool.FaultPeer}
		}
	}()
	// A nil pointer in an error must panic here, not where it is reported.
	_ = err.Error()
	if permanent, ok := errors.AsType[*permanentError](err); ok {
		if err == error(permanent) {
			// The mark is for this peer, not for one whose Resolver waits for it.
			err = permanent.error
		}
		return failure{err, pool.FaultPermanent}
	}
	if outOfDescriptors(err) {
		return failure{err, pool.FaultDescriptors}
	}
	return failure{err, pool.FaultPeer}
}

func outOfDescriptors(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE)
}

func socketFault(err error) pool.Fault {
	call, _ := errors.AsType[*os.SyscallError](err)
	switch {
	// ENOSPC is the limit on epoll entries.
	case outOfDescriptors(err), errors.Is(err, syscall.ENOBUFS), errors.Is(err, syscall.ENOMEM), errors.Is(err, syscall.ENOSPC):
		return pool.FaultDescriptors
	case !errors.Is(err, syscall.EADDRNOTAVAIL):
		return pool.FaultPeer
	case call != nil && call.Syscall == "bind":
		// LocalAddr is not this host's, and waiting will not make it so.
		return pool.FaultPermanent
	}
	return pool.FaultPorts
}

// runHook calls user code, and then finish with its error however it ends: by
// returning, by a panic or by runtime.Goexit.
func runHook(name string, hook func() error, finish func(error)) {
	var err error
	returned := false
	defer func() {
		if v := recover(); v != nil {
			err = fmt.Errorf("panic in %s: %v\n%s", name, v, debug.Stack())
		} else if !returned {
			err = fmt.Errorf("%s ended its goroutine", name)
		}
		finish(err)
	}()
	err = hook()
	returned = true
}
