package main

import (
	"context"

	"github.com/berth/berth/loop"
)

// A checkout gets a connection to one peer.
type checkout func(context.Context) (*loop.Conn, error)

// A route is one of berth's ways to check out. Each is a contender in the
// checkout and Redis rows.
type route struct {
	name string
	to   func(l *loop.Loop, peer string) checkout
	// aloneLimit is the target for one caller's time, as a multiple of puddle's.
	aloneLimit float64
}

// routes has the quickest first. The Redis targets are for that one.
var routes = []route{
	{"berth Peer", byHandle, 1.25},
	{"berth", byName, 7},
}

func byHandle(l *loop.Loop, peer string) checkout { return l.Peer(peer).Checkout }

func byName(l *loop.Loop, peer string) checkout {
	return func(ctx context.Context) (*loop.Conn, error) { return l.Checkout(ctx, peer) }
}

// onEachRoute returns a contender for each route, and then rivals.
func onEachRoute(berth func(job, route) (sample, error), rivals ...contender) (all []contender) {
	for _, r := range routes {
		all = append(all, contender{r.name, func(j job) (sample, error) { return berth(j, r) }})
	}
	return append(all, rivals...)
}

// timeOverPuddle returns a target for each route.
func timeOverPuddle(limit func(route) float64) (targets []target) {
	for _, r := range routes {
		targets = append(targets, atMost(limit(r), timePerOp, r.name, "puddle"))
	}
	return targets
}
