// Package libp2ppool puts a stock go-libp2p host under a loop's cap.
//
// Each TCP connection takes a slot, whether it is dialled or accepted. When all are taken, a
// new connection evicts the least recently used idle one, or waits until there is one.
// Security, multiplexing, the gater and the resource manager stay libp2p's, and the other
// end may be any libp2p host. See docs/p2p.md.
package libp2ppool

import (
	"errors"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/event"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/transport"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	"go.uber.org/fx"

	"github.com/berth/berth/loop"
)

// class is the class of every peer, unless the user's config matches its name.
const class = "libp2p"

// Option gives [libp2p.New] a TCP transport and a connection manager on l, which must be
// running. A peer's name in l is its ID, as [github.com/libp2p/go-libp2p/core/peer.ID.String] gives it.
//
// Like any transport option, it turns off libp2p's default transports and listen addresses.
// Others, such as QUIC or WebSocket, can be added beside it. Their connections take no slot, and
// only the resource manager limits them. libp2p.New refuses a second TCP transport or
// connection manager, and [libp2p.ShareTCPListener].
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
			libp2p.Transport(func(u transport.Upgrader, resources network.ResourceManager, s *swarm.Swarm) (*tcpTransport, error) {
				if cfg.ShareTCPListener { // known only now, as that option may come after this one
					return nil, errors.New("libp2ppool: libp2p.ShareTCPListener is not supported; give WebSocket a port of its own")
				}
				return &tcpTransport{loop: l, manager: m, upgrader: u, resources: resources, swarm: s}, nil
			}),
			libp2p.WithFxOption(
				fx.Decorate(func(b event.Bus) event.Bus { return bus{b, m.inTouch} }),
				fx.Invoke(func(h host.Host) { h.SetStreamHandler(goodbyeProtocol, answerGoodbye) }),
			),
		)
		if err != nil {
			m.Close()
		}
		return err
	}
}
