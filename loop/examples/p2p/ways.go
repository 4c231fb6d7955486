package main

import (
	"context"
	"strings"

	"github.com/berth/berth/loop"
)

// The ways to a peer, in the order in which they are tried.
const direct, punched, relayed = "direct", "punched", "relayed"

// resolve offers the way that comes after the one that has just failed.
func (n *node) resolve(ctx context.Context, peer string) (loop.Contact, error) {
	switch failed, err := loop.LastFailure(ctx); {
	case err == nil:
		addr, err := n.ask(ctx, "find", peer)
		return loop.Contact{Addrs: []string{addr}}, err
	case failed.Kind == loop.Direct && failed.Addrs[0] != n.rendezvousAddr:
		addr, err := n.ask(ctx, "call", peer)
		return n.punch(peer, addr), err
	}
	return n.relay(peer), nil
}

func (n *node) punch(peer, addr string) loop.Contact {
	return loop.Contact{
		Kind: loop.HolePunched, Addrs: []string{addr}, LocalAddr: n.localAddr,
		Server: n.name < peer, Handshake: n.greet(punched),
	}
}

// relay leads through the rendezvous server. The peers' own TLS runs inside the
// server's, so it can neither read nor forge what it passes on.
func (n *node) relay(peer string) loop.Contact {
	return loop.Contact{Addrs: []string{n.rendezvousAddr}, Handshake: func(ctx context.Context, link loop.Link) (loop.Link, error) {
		link, err := n.enter(ctx, link, "relay", peer)
		if err != nil {
			return link, err
		}
		link.Server = n.name < peer
		return n.greet(relayed)(ctx, link)
	}}
}

// greet is the same at both ends. Each says by which way it came, since the other
// end's punch can reach the listener before this end's has begun.
func (n *node) greet(way string) loop.Handshake {
	return func(ctx context.Context, link loop.Link) (loop.Link, error) {
		link, err := n.secure(ctx, link)
		if err == nil {
			err = writeLine(link.Conn, way)
		}
		if err != nil {
			return link, err
		}
		theirs, err := readLine(link.Conn)
		if link.Value = way; theirs == punched {
			link.Value = punched
		}
		if link.Value != direct {
			link.Kind = loop.HolePunched // getting it back takes both ends
		}
		// If both ends have dialled, they keep the same one of the two.
		link.Preferred = (n.name < link.Peer) != link.Server
		return link, err
	}
}

// takeCall does this end's part when the rendezvous server says that a peer calls.
func (n *node) takeCall(line string) {
	switch words := strings.Fields(line); {
	case len(words) == 3 && words[0] == "punch" && !n.noPunch:
		go n.answer(words[1], n.punch(words[1], words[2]))
	case len(words) == 2 && words[0] == "relay":
		go n.answer(words[1], n.relay(words[1]))
	}
}

func (n *node) answer(peer string, way loop.Contact) {
	ctx, cancel := context.WithTimeout(context.Background(), n.patience)
	defer cancel()
	// If this node is calling peer too, its Resolver will punch. A contact given to
	// Connect would keep it from going on to the relay.
	if stats, _ := n.PeerStats(ctx, peer); stats.Waiting > 0 && way.Kind == loop.HolePunched {
		return
	}
	if c, err := n.Connect(ctx, peer, way); err == nil { // the caller hears of a failure
		c.Release()
	}
}
