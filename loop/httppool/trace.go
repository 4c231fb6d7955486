package httppool

import (
	"errors"
	"net"
	"net/http/httptrace"
	"time"

	"github.com/berth/berth/loop"
)

// noTrace stands in for a missing trace, so that only hooks need a nil check.
var noTrace = &httptrace.ClientTrace{}

// traceConnect reports both ends of the connect at once: the reactor makes it,
// and runs no user code.
func traceConnect(trace *httptrace.ClientTrace, remote net.Addr, err error) {
	if trace.ConnectStart != nil {
		trace.ConnectStart("tcp", remote.String())
	}
	if trace.ConnectDone != nil {
		trace.ConnectDone("tcp", remote.String(), err)
	}
}

// traceFailedConnect reports the look-up or the connect that failed a checkout,
// if the pool made it. A dial function's net.Dialer reports its own.
func (r *route) traceFailedConnect(trace *httptrace.ClientTrace, err error) {
	if _, ours := errors.AsType[*tryError](err); ours || r.usesDialFunc() {
		return
	}
	if lookup, ok := errors.AsType[*net.DNSError](err); ok {
		if trace.DNSStart != nil {
			trace.DNSStart(httptrace.DNSStartInfo{Host: lookup.Name})
		}
		if trace.DNSDone != nil {
			trace.DNSDone(httptrace.DNSDoneInfo{Err: lookup})
		}
	} else if connect, ok := errors.AsType[*net.OpError](err); ok && connect.Addr != nil {
		traceConnect(trace, connect.Addr, connect)
	}
}

func traceGotConn(trace *httptrace.ClientTrace, lease *loop.Conn, s *session, aged bool) {
	if trace.GotConn == nil {
		return
	}
	info := httptrace.GotConnInfo{Conn: lease, Reused: lease.Reused(), WasIdle: aged}
	if s.dialled != nil {
		info.Conn = s.dialled
	}
	if s.http2 != nil {
		info.WasIdle = aged && s.http2.InFlight() <= 1 // this request has reserved one
	} else if aged && s.idleSince != 0 {
		info.IdleTime = time.Since(origin) - s.idleSince
	}
	trace.GotConn(info)
}
