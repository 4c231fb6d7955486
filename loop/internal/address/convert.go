package address

import (
	"net"
	"net/netip"

	"github.com/berth/berth/netpoll"
)

// SocketAddr converts an Endpoint that needs no look-up.
func (e Endpoint) SocketAddr() netpoll.Addr {
	if e.Path != "" {
		return netpoll.Addr{Path: e.Path}
	}
	return netpoll.Addr{IP: netip.AddrPortFrom(e.IP, e.Port)}
}

// NetAddr converts a to the type that package net would use.
func NetAddr(a netpoll.Addr, datagram bool) net.Addr {
	switch {
	case !a.IP.IsValid():
		return &net.UnixAddr{Net: "unix", Name: a.Path}
	case datagram:
		return net.UDPAddrFromAddrPort(a.IP)
	}
	return net.TCPAddrFromAddrPort(a.IP)
}
