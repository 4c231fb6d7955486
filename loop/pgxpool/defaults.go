package pgxpool

import (
	"net"
	"reflect"
	"unsafe"

	"github.com/jackc/pgx/v5/pgconn"
)

// pgx.ParseConfig always fills in DialFunc and LookupFunc, with methods of a net.Dialer and a
// net.Resolver. A user's own are often the same methods, so only the receiver tells them apart.

// receiverOf returns x if f is the method value x.M, where sample is another value's M.
// Otherwise it returns nil. Go keeps a method value as its code followed by its receiver.
func receiverOf[T, F any](f, sample F) *T {
	if reflect.ValueOf(f).Pointer() != reflect.ValueOf(sample).Pointer() {
		return nil
	}
	type methodValue struct {
		_        uintptr
		receiver *T
	}
	return (*(**methodValue)(unsafe.Pointer(&f))).receiver
}

// isDefaultDial allows for a Timeout, which is connect_timeout. pgx puts that on the context too.
func isDefaultDial(cfg *pgconn.Config) bool {
	d := receiverOf[net.Dialer](cfg.DialFunc, new(net.Dialer).DialContext)
	return d != nil && (d.Timeout == 0 || d.Timeout == cfg.ConnectTimeout) && reflect.DeepEqual(*d, net.Dialer{Timeout: d.Timeout})
}

func isDefaultLookup(cfg *pgconn.Config) bool {
	return receiverOf[net.Resolver](cfg.LookupFunc, net.DefaultResolver.LookupHost) == net.DefaultResolver
}
