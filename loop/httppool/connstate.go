package httppool

import (
	"net"
	"net/http"
)

// ConnState is for [http.Server.ConnState], on a listener from [loop.Loop.ListenContext].
// It lets a full pool evict idle clients, and new ones that stay silent. [Serve] does
// that and more, so this is only for a server that other code starts.
//
// It sees through TLS, and any other wrapper that has a NetConn method. On a connection
// from another listener it does nothing.
func ConnState(c net.Conn, state http.ConnState) {
	reportState(c, state, state == http.StateIdle && agreedOnHTTP2(c))
}

// reportState allows for net/http's HTTP/2, which reports a connection as idle before it has
// looked at the first request, and before it has flushed the last response.
func reportState(c net.Conn, state http.ConnState, isHTTP2 bool) {
	lease, ok := layerOf[parkable](c)
	if !ok {
		return
	}
	switch early, ok := lease.(interface{ ParkEarly() }); {
	case state == http.StateIdle && isHTTP2 && ok:
		early.ParkEarly()
	case state == http.StateNew, state == http.StateIdle:
		lease.Park()
	case state == http.StateActive, state == http.StateHijacked:
		lease.Unpark() // if it comes too late, the server's reads and writes fail
	}
}

type parkable interface {
	Park()
	Unpark() bool
}

// layerOf returns the outermost T among c and the connections that it wraps.
func layerOf[T any](c net.Conn) (layer T, ok bool) {
	for range maxWrappers {
		wrapper, wraps := c.(interface{ NetConn() net.Conn })
		if layer, ok = c.(T); ok || !wraps {
			break
		}
		c = wrapper.NetConn()
	}
	return layer, ok
}
