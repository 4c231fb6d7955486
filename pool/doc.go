// Package pool makes every decision of a berth connection pool: admission,
// waiting, eviction, retries and the contact cache. It has no clock, socket or
// goroutine. Programs want package loop, which drives it.
//
// A driver sets the time with [Pool.SetTime], gives one input, and then carries
// out what [Pool.Next] returns, in order, until nothing is left. It may report
// the outcome of an action while it does so. An input about a connection or a
// job that has already ended does nothing.
//
// A time is a distance from an origin that the driver picks.
//
// # A connection's states
//
//	reserving --> connecting --> handshaking --> leased <--> idle
//	    |                           ^               ^          |
//	    +-------- adopted ----------+               +-- readable
//
//	any of these --> closing --> closed
//
// A reserving connection has no socket: it waits for its victim to close. Until
// its handshake has ended, a connection is a try. A readable one has data that
// nobody asked for, and waits to be delivered. A slot is held until "closed".
// A watched connection begins closing with a goodbye (closing.go), during which
// its data is still delivered.
//
// # A checkout's path
//
//   - Checkout (waiters.go) grants an idle connection, or queues the waiter with
//     its peer and in the deadline queue, and marks the peer.
//   - Next advances each marked peer (scheduling.go): obstacle finds what its
//     next dial lacks, and the peer joins the one queue for that.
//   - The queues are at three gates (gate.go): Resolver calls, look-ups and dials.
//     admitOne (admission.go) lets a peer through when there is a permit and a
//     slot. queue.go says which peer, and stalls.go who gives up a permit for it.
//     Peers that want one host name share a look-up (lookups.go) and its answer.
//     Arrivals (inbound.go) take turns with it, and forwarded requests (forwarding.go) go first.
//   - reserve (slots.go) takes a free slot, or has a victim (eviction.go) closed.
//   - begin (dial.go) opens the socket, racing (racing.go) addresses in their order
//     (addresses.go). The driver answers with Connected and Established, or with a
//     failure (backoff.go, hope.go).
//   - serve (leases.go) gives the connection to the next in the peer's lineup
//     (lineup.go). So does a release, unless the slot yields (fairness.go).
//
// # Invariants
//
// These hold whenever Next has returned nil. The simulation checks them after
// every step.
//
//   - No limit is exceeded, except that one which was lowered is never exceeded
//     further, and that a peer's accepted connections count apart. A connection holds a slot for each of its sockets.
//   - Every checkout gets exactly one answer. It times out at its deadline, never
//     before, and NextDeadline is never after a waiter's deadline.
//   - Nobody waits beside a connection of its peer that has room for a lease,
//     unless that is a duplicate which is draining (duplicates.go).
//   - A peer that wants a connection has an obstacle, and is in at most one queue.
//   - A connection with a closeReason gets no new checkout, but for the one that
//     may read what a peer sent before it hung up.
//   - Pinned connections are not evicted, nor leased ones unless they are parked
//     (unseen.go), nor accepted ones before their chance (newcomers.go, followups.go).
//   - Nothing is stocked (stock.go) that a waiter, an eviction or a close needs.
//   - Every counter equals what a scan would find, and no input scans the peers.
//   - A peer that nothing refers to is forgotten, or is in the contact cache.
package pool
