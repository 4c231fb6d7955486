package grpcpool

import (
	"errors"
	"net"
	"strings"

	"github.com/berth/berth/loop"
)

// A backend is one target of a pool.
type backend struct {
	pool          *Pool
	peer          string
	network, addr string
	// authority is the server's name for TLS and in requests, unless an option sets one.
	authority string
	contact   loop.Contact
}

func newBackend(p *Pool, target string) (*backend, error) {
	b := &backend{pool: p, network: "unix", authority: "localhost"}
	switch scheme, rest, _ := strings.Cut(target, ":"); {
	case scheme == "unix":
		b.addr = strings.TrimPrefix(rest, "//")
	case scheme == "unix-abstract":
		b.addr = "@" + rest
	case scheme == "dns" || scheme == "passthrough":
		b.setHost(strings.TrimPrefix(rest, "///"))
	default:
		b.setHost(target)
	}
	// The target is not quoted, since one of another kind may hold a password.
	if b.addr == "" || b.network == "tcp" && (b.authority == "" || strings.ContainsAny(b.addr, "/@")) {
		return nil, errors.New(`the target must be host:port, alone or after "dns:///" or "passthrough:///", or a "unix:" path`)
	}
	name := "grpc://" + b.addr
	b.peer = name + p.tag
	b.contact = loop.Contact{Network: b.network, Addrs: []string{b.addr}, Handshake: b.handshake, Follows: []string{name}}
	return b, nil
}

// setHost fills in what grpc-go would: a missing host is this one, and a missing port 443.
func (b *backend) setHost(name string) {
	b.network, b.authority = "tcp", name
	host, port, err := net.SplitHostPort(name)
	if err != nil {
		host, port = strings.Trim(name, "[]"), "443"
	}
	if host == "" {
		host = "localhost"
	}
	b.addr = net.JoinHostPort(host, port)
}
