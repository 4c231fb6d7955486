package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"strings"
	"time"

	"github.com/berth/berth/loop"
)

type settings struct {
	keyFile, rendezvous, listen string
	// closed and noPunch stand in for a firewall and for a NAT that cannot be punched.
	closed, noPunch bool
	slots           int
	// patience is how long each way to a peer is tried.
	patience time.Duration
}

type node struct {
	host
	settings
	rendezvousName, rendezvousAddr string
	// localAddr is the one port that the node listens, joins and punches on.
	localAddr string
	log       *log.Logger
	messages  chan message
}

type message struct{ from, text string }

func (m message) String() string { return fmt.Sprintf("%s says %q", m.from, m.text) }

func startNode(ctx context.Context, s settings, out *log.Logger) (_ *node, err error) {
	n := &node{settings: s, log: out, messages: make(chan message, 64)}
	if s.slots < 2 {
		return nil, fmt.Errorf("-max is %d, but the rendezvous server and one peer need 2", s.slots)
	}
	if n.rendezvousName, n.rendezvousAddr, _ = strings.Cut(s.rendezvous, "@"); !isName(n.rendezvousName) {
		return nil, fmt.Errorf("-rendezvous is %.80q, not the NAME@host:port that the server printed", s.rendezvous)
	}
	if n.identity, err = loadIdentity(s.keyFile); err != nil {
		return nil, err
	}
	cfg := loop.DefaultConfig()
	cfg.MaxConnections, cfg.MaxPerPeer = s.slots, 1
	cfg.ConnectTimeout = s.patience * time.Duration(1+cfg.ConnectRetries)
	if n.Loop, err = loop.New(cfg, loop.WithResolver(n.resolve), loop.WithHandshake(n.greet(direct))); err != nil {
		return nil, err
	}
	n.hear = n.takeLine
	n.start(ctx)
	if err := n.join(ctx); err != nil {
		n.stop()
		return nil, err
	}
	return n, nil
}

// join listens, and connects to the rendezvous server from the same port. The loop
// never evicts that connection, and makes it again if it breaks.
func (n *node) join(ctx context.Context) error {
	ln, err := n.Listen(ctx, loop.Contact{LocalAddr: n.listen})
	if err != nil {
		return err
	}
	if n.localAddr = ln.Addr().String(); n.closed {
		ln.Close() // it has had the kernel choose a port
	}
	contact := loop.Contact{Addrs: []string{n.rendezvousAddr}, LocalAddr: n.localAddr}
	contact.Handshake = func(ctx context.Context, link loop.Link) (loop.Link, error) { return n.enter(ctx, link, "join") }
	if err := n.SetPeer(ctx, n.rendezvousName, loop.PeerConfig{Contact: &contact, Min: 1, Pinned: true}); err != nil {
		return err
	}
	// Once a node can find itself, so can the others.
	public, err := n.ask(ctx, "find", n.name)
	if err == nil {
		n.log.Printf("joined as %s, seen at %s", n.name, public)
	}
	return err
}

// enter tells the rendezvous server what a new connection is for.
func (n *node) enter(ctx context.Context, link loop.Link, purpose ...string) (loop.Link, error) {
	link, err := n.secure(ctx, link)
	if err != nil {
		return link, err
	}
	if link.Peer != n.rendezvousName {
		return link, loop.Permanent(fmt.Errorf("the server at %s is %s, not %s", n.rendezvousAddr, link.Peer, n.rendezvousName))
	}
	return link, writeLine(link.Conn, purpose...)
}

// ask sends "find" or "call" to the rendezvous server, and returns peer's public address.
func (n *node) ask(ctx context.Context, verb, peer string) (string, error) {
	c, err := n.Checkout(ctx, n.rendezvousName)
	if err != nil {
		return "", err
	}
	defer n.finish(c)
	for err = writeLine(c, verb, peer); err == nil; {
		var line string
		line, err = readLine(c)
		switch word, addr, _ := strings.Cut(line, " "); word {
		case "at":
			return addr, nil
		case "unknown":
			return "", loop.Permanent(errUnknownPeer)
		default:
			n.takeCall(line)
		}
	}
	return "", err
}

func (n *node) send(ctx context.Context, peer, text string) error {
	switch {
	case len(text) >= maxLine:
		return errLongLine
	case !isName(peer):
		return errors.New("a name is 32 hexadecimal digits")
	case peer == n.name || peer == n.rendezvousName:
		return errors.New("that is this node or its rendezvous server")
	}
	return n.writeTo(ctx, peer, func(c *loop.Conn) error {
		err := writeLine(c, text)
		if err == nil {
			n.log.Printf("sent to %s over %v connection %d", peer, c.Value(), c.ID())
		}
		return err
	})
}

func (n *node) takeLine(peer, line string) {
	if peer == n.rendezvousName {
		n.takeCall(line)
		return
	}
	select {
	case n.messages <- message{peer, line}:
	case <-n.Done():
	}
}
