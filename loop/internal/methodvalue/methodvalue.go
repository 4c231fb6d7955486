// Package methodvalue finds the receiver of a method value, and compares funcs. Go has no public
// way to either, so this relies on the layout of a closure, which the tests of its callers check.
package methodvalue

import (
	"reflect"
	"unsafe"
)

// Receiver returns x if f is the method value x.M, and otherwise nil. like is the same
// method of any other *T.
func Receiver[T, F any](f, like F) *T {
	if reflect.ValueOf(f).Pointer() != reflect.ValueOf(like).Pointer() {
		return nil
	}
	// A func points to its closure, which for a method value is the code and the receiver.
	type closure struct {
		_        uintptr
		receiver *T
	}
	return (*(**closure)(unsafe.Pointer(&f))).receiver
}

// Same reports whether two funcs are one closure, or both nil. Two that were made
// apart may differ, although they do the same.
func Same[F any](f, g F) bool {
	return *(*unsafe.Pointer)(unsafe.Pointer(&f)) == *(*unsafe.Pointer)(unsafe.Pointer(&g))
}
