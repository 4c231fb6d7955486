package httppool

import (
	"net"
	"net/http/httptrace"
	"time"

	"github.com/berth/berth/loop"
)

// noTrace stands in for a missing trace, so that only hooks need a nil check.
var noTrace = &httptrace.ClientTrace{}

// traceConnected reports both ends of the connect at once: the reactor makes it,
// and runs no user code.
func traceConnected(trace *httptrace.ClientTrace, conn net.Conn) {
	if trace.ConnectStart != nil {
		trace.ConnectStart("tcp", conn.RemoteAddr().String())
	}
	if trace.ConnectDone != nil {
		trace.ConnectDone("tcp", conn.RemoteAddr().String(), nil)
	}
}

func traceGotConn(trace *httptrace.ClientTrace, lease *loop.Conn, s *session, aged bool) {
	if trace.GotConn == nil {
		return
	}
	info := httptrace.GotConnInfo{Conn: lease, Reused: lease.Reused(), WasIdle: aged}
	if s.http2 != nil {
		info.WasIdle = aged && s.http2.InFlight() <= 1 // this request has reserved one
	} else if aged && !s.idleSince.IsZero() {
		info.IdleTime = time.Since(s.idleSince)
	}
	trace.GotConn(info)
}
