package nethttp

import (
	"context"
	"net"
	"net/http"
	"reflect"

	"github.com/berth/berth/loop/internal/methodvalue"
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
		d = methodvalue.Receiver[net.Dialer](t.DialContext, new(net.Dialer).DialContext)
	case reflect.ValueOf(t.Dial).Pointer() == reflect.ValueOf(net.Dial).Pointer():
		d = new(net.Dialer)
	default:
		d = methodvalue.Receiver[net.Dialer](t.Dial, new(net.Dialer).Dial)
	}
	if d == nil {
		return nil
	}
	return new(*d)
}
