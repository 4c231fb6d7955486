// Package loop is berth's API: a connection pool with one hard cap over all
// peers, for programs that talk to more peers than they have descriptors.
//
// Make a [Loop] with [New], start [Loop.Run] on a goroutine, and lease
// connections with [Loop.Checkout]. A full pool evicts the idle connection that
// is cheapest to get back, and each checkout fails on its own deadline.
//
// One goroutine, the reactor, owns all state. A Loop's methods send it messages,
// and may be called from any goroutine, hooks included. A call made before Run
// waits for it; one made after Run has finished returns [ErrClosed]. Reads and writes
// do not pass through it, nor do most checkouts of a peer in constant use.
//
// A peer is a name for the other end: by default its "host:port". A [Contact]
// says how to reach it. Each socket holds one slot of the cap. A dial is one try
// to connect, and one that fails is retried. The hooks, such as [Resolver] and
// [Handshake], run within a try, each on a goroutine of its own.
package loop

// A file's name says which goroutine may run its code.
//
// Files named reactor*.go run on the reactor, and export nothing. Their code must not
// block or call the user's code. It gives such work to a helper (reactor_helper.go),
// whose work function runs on a goroutine of its own.
//
// The other files run on the goroutines of callers and hooks. They reach the reactor
// only through the inbox (inbox.go): a function that takes a *reactor runs there. Of a
// connection they see only its leaseView.
// The reactor may call their plain functions, such as those of dialplan.go.
