package main

import (
	"context"
	"errors"
	"net"
	"strings"

	"github.com/berth/berth/loop"
)

// A node connects to the rendezvous server from the port that it punches from,
// so the server sees that port as the node's NAT maps it.
//
//	node says     server answers           and tells PEER
//	NAME          "welcome" or "taken"
//	"find PEER"   "at ADDR" or "unknown"
//	"call PEER"   "at ADDR" or "unknown"   "punch NAME ADDR"
//
// The pool is the server's only directory: a name is a peer with a connection.
type rendezvous struct {
	host
	addr net.Addr
	// working bounds the requests in hand.
	working chan struct{}
}

var errUnknownPeer = errors.New("no node of that name is at the rendezvous")

func startRendezvous(ctx context.Context, listen string, slots int) (*rendezvous, error) {
	cfg := loop.DefaultConfig()
	cfg.MaxConnections, cfg.MaxInbound, cfg.MaxPerPeer = slots, slots, 1
	l, err := loop.New(cfg, loop.WithResolver(func(context.Context, string) (loop.Contact, error) {
		return loop.Contact{}, loop.Permanent(errUnknownPeer)
	}))
	if err != nil {
		return nil, err
	}
	r := &rendezvous{working: make(chan struct{}, slots)}
	r.start(ctx, l, r.hear)
	ln, err := l.Listen(ctx, loop.Contact{LocalAddr: listen, Handshake: r.welcome})
	if err != nil {
		r.stop()
		return nil, err
	}
	r.addr = ln.Addr()
	return r, nil
}

func (r *rendezvous) welcome(ctx context.Context, link loop.Link) (_ loop.Link, err error) {
	if link.Peer, err = readLine(link.Conn, startSession(&link)); err != nil {
		return link, err
	}
	if err := checkName(link.Peer); err != nil {
		return link, err
	}
	switch holder, err := r.PeerStats(ctx, link.Peer); {
	case err != nil:
		return link, err
	case holder.Open > 0:
		return link, errors.Join(errNameTaken, writeLine(link.Conn, "taken"))
	}
	return link, writeLine(link.Conn, "welcome")
}

// hear answers on another goroutine, once the caller's lease has ended. Two nodes
// that call each other would otherwise each hold what the other needs.
func (r *rendezvous) hear(ctx context.Context, caller, request string) {
	r.working <- struct{}{}
	go func() {
		defer func() { <-r.working }()
		ctx, cancel := context.WithTimeout(ctx, lineTimeout)
		defer cancel()
		answer := "unknown"
		if addr, err := r.introduce(ctx, caller, request); err == nil {
			answer = "at " + addr
		}
		_ = r.tell(ctx, caller, answer) // a caller that has left needs no answer
	}()
}

func (r *rendezvous) introduce(ctx context.Context, caller, request string) (string, error) {
	verb, callee, _ := strings.Cut(request, " ")
	if verb == "call" {
		from, err := r.addrOf(ctx, caller)
		if err == nil {
			err = r.tell(ctx, callee, "punch", caller, from)
		}
		if err != nil {
			return "", err
		}
	}
	return r.addrOf(ctx, callee)
}

func (r *rendezvous) addrOf(ctx context.Context, name string) (string, error) {
	c, err := r.Checkout(ctx, name)
	if err != nil {
		return "", err
	}
	defer c.Release()
	return c.RemoteAddr().String(), nil
}

func (r *rendezvous) tell(ctx context.Context, name string, words ...string) error {
	c, err := r.Checkout(ctx, name)
	if err != nil {
		return err
	}
	defer c.Release()
	return writeLine(c, words...)
}
