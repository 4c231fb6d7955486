package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/netip"
	"strings"
	"time"

	"github.com/berth/berth/loop"
)

const (
	// directWait is how long a direct dial gets before a punch takes over.
	directWait = time.Second
	// minSlots is one for the rendezvous server and three for a punch.
	minSlots = 4
)

type settings struct {
	name, rendezvous, listen string
	closed                   bool
	slots                    int
	timeout                  time.Duration
}

type node struct {
	host
	settings
	// localAddr is the one port that the node listens, registers and punches on.
	localAddr string
	log       *log.Logger
	messages  chan message
}

type message struct{ from, text string }

func (m message) String() string { return fmt.Sprintf("%s says %q", m.from, m.text) }

func startNode(ctx context.Context, s settings, out *log.Logger) (*node, error) {
	if err := checkName(s.name); err != nil {
		return nil, fmt.Errorf("-name: %w", err)
	}
	if s.slots < minSlots {
		return nil, fmt.Errorf("-max is %d, but the rendezvous server and one punch need %d", s.slots, minSlots)
	}
	n := &node{settings: s, log: out, messages: make(chan message, 64)}
	cfg := loop.DefaultConfig()
	cfg.MaxConnections, cfg.MaxPerPeer, cfg.ConnectTimeout = s.slots, 1, s.timeout
	events := make(chan loop.Event, 1024)
	l, err := loop.New(cfg, loop.WithResolver(n.resolve), loop.WithHandshake(n.greet), loop.WithEvents(events))
	if err != nil {
		return nil, err
	}
	n.start(ctx, l, n.hear)
	go n.reportEvictions(events)
	if err = n.openPort(ctx); err == nil {
		err = n.join(ctx)
	}
	if err != nil {
		n.stop()
		return nil, err
	}
	return n, nil
}

// openPort listens even on a closed node, to have the kernel choose a port.
func (n *node) openPort(ctx context.Context) error {
	ln, err := n.Listen(ctx, loop.Contact{LocalAddr: n.listen})
	if err != nil {
		return err
	}
	if n.localAddr = ln.Addr().String(); n.closed {
		return ln.Close()
	}
	return nil
}

func (n *node) send(ctx context.Context, peer, text string) error {
	if len(text) >= maxLine {
		return errLongLine
	}
	c, err := n.reach(ctx, peer)
	if err != nil {
		return err
	}
	defer c.Release()
	if err := writeLine(c, text); err != nil {
		return err
	}
	n.log.Printf("sent to %s over %v connection %d", peer, c.Kind(), c.ID())
	return nil
}

// reach takes the connection that the pool has, or dials, or else punches. An
// evicted direct peer is dialled from the contact cache. An evicted punched one
// has to be called again, since a punch takes both ends.
func (n *node) reach(ctx context.Context, peer string) (*loop.Conn, error) {
	if isAddress(peer) {
		return n.Checkout(ctx, peer)
	}
	if err := checkName(peer); err != nil {
		return nil, err
	}
	if peer == n.name {
		return nil, errors.New("that is this node")
	}
	direct, cancel := context.WithTimeout(ctx, directWait)
	defer cancel()
	c, err := n.Checkout(direct, peer)
	failed, _ := errors.AsType[*loop.CheckoutError](err)
	if failed == nil || errors.Is(err, errUnknownPeer) {
		return c, err
	}
	n.log.Printf("no direct way to %s (stage %v), so punching", peer, failed.Stage)
	addr, err := n.ask(ctx, "call", peer)
	if err != nil {
		return nil, err
	}
	return n.punch(ctx, peer, addr)
}

func isAddress(peer string) bool {
	_, err := netip.ParseAddrPort(peer)
	return err == nil
}

func (n *node) resolve(ctx context.Context, peer string) (_ loop.Contact, err error) {
	addr := peer
	if !isAddress(peer) {
		addr, err = n.ask(ctx, "find", peer)
	}
	return loop.Contact{Addrs: []string{addr}}, err
}

func (n *node) punch(ctx context.Context, peer, addr string) (*loop.Conn, error) {
	return n.Connect(ctx, peer, loop.Contact{
		Kind:      loop.HolePunched,
		Addrs:     []string{addr},
		LocalAddr: n.localAddr,
		Server:    n.name < peer,
	})
}

// greet is the same at both ends: each sends its name and the connection's kind.
func (n *node) greet(_ context.Context, link loop.Link) (loop.Link, error) {
	if err := writeLine(link.Conn, n.name, link.Kind.String()); err != nil {
		return link, err
	}
	greeting, err := readLine(link.Conn, startSession(&link))
	if err != nil {
		return link, err
	}
	name, kind, _ := strings.Cut(greeting, " ")
	if dialledByAddress := !link.Server && isAddress(link.Peer); !dialledByAddress {
		link.Peer = name
	}
	// The other end's punch can reach the listener before this end's has begun.
	if kind == loop.HolePunched.String() {
		link.Kind = loop.HolePunched
	}
	return link, checkName(name)
}

func (n *node) hear(ctx context.Context, peer, line string) {
	if peer == directory {
		n.takeCall(line)
		return
	}
	select {
	case n.messages <- message{peer, line}:
	case <-ctx.Done():
	}
}

func (n *node) reportEvictions(events <-chan loop.Event) {
	for {
		select {
		case e := <-events:
			if e.Type == loop.EventConnClosed && e.Reason == loop.ReasonEvicted {
				n.log.Printf("evicted %v connection %d to %s", e.Kind, e.ConnID, e.Peer)
			}
		case <-n.Done():
			return
		}
	}
}
