package main

import (
	"context"

	"github.com/berth/berth/loop"
)

// A checkout gets a connection to one peer.
type checkout func(context.Context) (*loop.Conn, error)

// A route is one of berth's ways to check out, from a peer at addr.
type route func(l *loop.Loop, peer, addr string) checkout

func byName(l *loop.Loop, peer, _ string) checkout {
	return func(ctx context.Context) (*loop.Conn, error) { return l.Checkout(ctx, peer) }
}

func byContact(l *loop.Loop, peer, addr string) checkout {
	contact := loop.Contact{Addrs: []string{addr}}
	return func(ctx context.Context) (*loop.Conn, error) { return l.Connect(ctx, peer, contact) }
}

func byHandle(l *loop.Loop, peer, _ string) checkout { return l.Peer(peer).Checkout }
