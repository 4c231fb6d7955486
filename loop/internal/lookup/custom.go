package lookup

import (
	"context"
	"net"
	"net/http/httptrace"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/berth/berth/loop/internal/methodvalue"
)

// A cancelled net.Resolver returns at once, but keeps its sockets until its queries time
// out. This file keeps those within the limits when the user's function has one behind it.

// resolverOf returns r if f is r.LookupNetIP, and otherwise nil. askSystem can then ask in
// r's place, and close the sockets itself.
func resolverOf(f Func) *net.Resolver {
	return methodvalue.Receiver[net.Resolver](f, Func(new(net.Resolver).LookupNetIP))
}

// askCustom calls the user's function, and puts off its cancellation while it is inside a
// net.Resolver. The call so keeps its permit for as long as it has sockets.
func (c Client) askCustom(ctx context.Context, family, host string) ([]netip.Addr, error) {
	inner, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	var queries atomic.Int32
	cancelIfDue := func() {
		if ctx.Err() != nil && queries.Load() == 0 {
			cancel()
		}
	}
	defer context.AfterFunc(ctx, cancelIfDue)()
	inner = httptrace.WithClientTrace(inner, &httptrace.ClientTrace{
		DNSStart: func(httptrace.DNSStartInfo) { queries.Add(1) },
		DNSDone:  func(httptrace.DNSDoneInfo) { queries.Add(-1); cancelIfDue() },
	})
	return c.custom(withDeadlineOf{inner, ctx}, family, host)
}

// withDeadlineOf shows another context's deadline, without ending at it.
type withDeadlineOf struct {
	context.Context
	other context.Context
}

func (c withDeadlineOf) Deadline() (time.Time, bool) { return c.other.Deadline() }
