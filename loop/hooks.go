package loop

import (
	"errors"
	"fmt"
	"runtime/debug"

	"github.com/berth/berth/loop/internal/lookup"
	"github.com/berth/berth/pool"
)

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

// A failure is an error and whose fault it is. Working that out calls the error's
// methods, which are the user's code, so it is done on the hook's goroutine.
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
			// Drop the mark. Another peer's Resolver may get this error from a checkout
			// and return it, which must not end that peer's retries too.
			err = permanent.error
		}
		return failure{err, pool.FaultPermanent}
	}
	if lookup.OutOfDescriptors(err) {
		return failure{err, pool.FaultDescriptors}
	}
	return failure{err, pool.FaultPeer}
}

// resolving is the context key that marks a call of this loop's Resolver.
type resolving struct{ *Loop }
