// Package blame says whose fault a try's error is. That decides whether the pool tries
// again, gives up, or waits for this host to recover.
package blame

import (
	"errors"
	"fmt"

	"github.com/berth/berth/loop/internal/lookup"
	"github.com/berth/berth/pool"
)

type permanent struct{ error }

func (e *permanent) Unwrap() error { return e.error }

// Permanent marks a hook's error, which may be nil, as not worth a retry.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return &permanent{err}
}

// Hook judges what the named hook has returned, and gives the error to report. It calls
// the error's methods, which are the user's code, so it must not run on the reactor.
func Hook(name string, err error) (fault pool.Fault, reported error) {
	if err == nil {
		return pool.FaultPeer, nil
	}
	defer func() {
		if v := recover(); v != nil {
			fault, reported = pool.FaultPeer, fmt.Errorf("%s returned a %T whose methods panic: %v", name, err, v)
		}
	}()
	// A nil pointer in an error must panic here, not where it is reported.
	_ = err.Error()
	if mark, ok := errors.AsType[*permanent](err); ok {
		if err == error(mark) {
			// Drop the mark. Another peer's Resolver may get this error from a checkout
			// and return it, which must not end that peer's retries too.
			err = mark.error
		}
		return pool.FaultPermanent, err
	}
	if lookup.OutOfDescriptors(err) {
		return pool.FaultDescriptors, err
	}
	return pool.FaultPeer, err
}

type refusal struct{ error }

func (e *refusal) Unwrap() error { return e.error }

// Refusal marks err as the control hook's refusal of an address.
func Refusal(err error) error { return &refusal{err} }

// IsRefusal must be the reactor's first look at a dial's error. It stops at the mark,
// where any other would go on and call the methods of the user's error.
func IsRefusal(err error) bool {
	_, refused := errors.AsType[*refusal](err)
	return refused
}
