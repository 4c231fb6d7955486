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
	lease, ok := layerOf[parkable](c)
	if !ok {
		return
	}
	switch state {
	case http.StateNew, http.StateIdle:
		lease.Park()
	case http.StateActive, http.StateHijacked:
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
