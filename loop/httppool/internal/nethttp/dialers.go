package nethttp

import (
	"context"
	"net"
	"net/http"
	"reflect"
	"unsafe"
)

//lint:file-ignore SA1019 Dial is deprecated, and still honoured

// A DialFunc is what [http.Transport.DialContext] holds.
type DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error)

// DialerOf returns a copy of the dialer whose method t dials with, or nil if t has any
// other dial function, or none.
func DialerOf(t *http.Transport) *net.Dialer {
	var d *net.Dialer
	switch {
	case t.DialContext != nil:
		d = Receiver[net.Dialer](t.DialContext, new(net.Dialer).DialContext)
	case reflect.ValueOf(t.Dial).Pointer() == reflect.ValueOf(net.Dial).Pointer():
		d = new(net.Dialer)
	default:
		d = Receiver[net.Dialer](t.Dial, new(net.Dialer).Dial)
	}
	if d == nil {
		return nil
	}
	return new(*d)
}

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
