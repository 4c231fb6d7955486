// Package libp2ppool puts a stock go-libp2p host under a loop's cap.
//
// Each TCP connection takes a slot, whether it is dialled or accepted. When all are taken, a
// new connection evicts the least recently used idle one, or waits until there is one.
// Security, multiplexing, the gater and the resource manager stay libp2p's, and nothing
// changes on the wire. See docs/p2p.md.
package libp2ppool

import (
	"errors"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/transport"

	"github.com/berth/berth/loop"
)

// class is the class of every peer, unless the user's config matches its name.
const class = "libp2p"

// Option gives [libp2p.New] a TCP transport and a connection manager on l, which must be
// running. A peer's name in l is its ID, as [github.com/libp2p/go-libp2p/core/peer.ID.String] gives it.
//
// Like any transport option, it turns off libp2p's default transports and listen addresses.
// Others, such as QUIC, can be added beside it, and are not counted. libp2p.New refuses a
// second TCP transport or connection manager.
//
// Close the host before stopping l.
func Option(l *loop.Loop) libp2p.Option {
	return func(cfg *libp2p.Config) error {
		if l == nil {
			return errors.New("libp2ppool: the loop is nil")
		}
		l.DeclareClass(class)
		m := newManager(l)
		err := cfg.Apply(
			libp2p.ConnectionManager(m),
			libp2p.Transport(func(u transport.Upgrader, resources network.ResourceManager) *tcpTransport {
				return &tcpTransport{loop: l, manager: m, upgrader: u, resources: resources}
			}),
		)
		if err != nil {
			m.Close()
		}
		return err
	}
}
