package httppool

import (
	"net"
	"net/http"
)

// ConnState is for [http.Server.ConnState], on a listener from [loop.Loop.ListenContext].
// It lets a full pool evict idle keep-alive connections, and new ones that stay silent.
// A connection with a request in progress, or one that was hijacked, is never evicted.
// The server calls a connection idle until a request's whole header has been read, so
// until then it is kept only while no two seconds pass without a byte.
//
// It sees through TLS, and any other wrapper that has a NetConn method. On a connection
// from another listener it does nothing.
func ConnState(c net.Conn, state http.ConnState) {
	lease := parkableUnder(c)
	if lease == nil {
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

func parkableUnder(c net.Conn) parkable {
	for {
		switch layer := c.(type) {
		case parkable:
			return layer
		case interface{ NetConn() net.Conn }:
			c = layer.NetConn()
		default:
			return nil
		}
	}
}
