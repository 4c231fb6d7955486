// Package pool makes every decision of a berth connection pool. It has no clock, socket
// or goroutine. Programs want package loop, which drives it.
//
// A driver sets the time with [Pool.SetTime], gives one input, and then carries out what
// [Pool.Next] returns, in order, until nothing is left. It may report the outcome of an
// action while it does so. An input about a connection or a job that has already ended
// does nothing. A time is a distance from an origin that the driver picks; 0 is "not set".
//
// # Where to look
//
// Files are grouped by the first word of their names. Each part is a named field that
// only its own files write, though all may write the plain fields of a Conn or a peer.
// The packages under internal know nothing of a Pool.
//
//   - Why does this checkout wait? obstacle, in wait_obstacle.go. If that sends its peer
//     to a gate, gate_admit.go says who gets through, and lack, in report_stages.go,
//     names what the queue is short of. The rules for sharing are in internal/share.
//   - Why was this connection evicted? evict.go: claim lists who can want its slot,
//     and victim chooses.
//   - Who frees this slot? conn_close.go, from close to free. The driver calls Closed
//     from one place, freeIfGone in loop/reactor_close.go.
//
// # A connection's states
//
//	reserving --> connecting --> handshaking --> leased <--> idle
//	    |                           ^               ^          |
//	    +-------- adopted ----------+               +-- readable
//
//	any of these --> closing --> closed
//
// A reserving connection has no socket: it waits for its victim to close. A readable one
// has data that nobody asked for, and waits to be delivered. A slot is held until "closed".
//
// # Words
//
//   - A try is a connection until its handshake has ended. A series is a peer's first try
//     with its retries. A job is a Resolver call or a look-up.
//   - Each dial or job holds a permit of its gate. It is stalled once it has run far longer
//     than good ones do. It may then be displaced: ended, so that another gets its permit.
//   - A waiter is timely while it can still finish, and late after. A contender is a
//     queued peer that has a timely waiter and has not been displaced.
//   - A victim is a connection that is closed for its slot.
//   - An arrival is a socket that a listener has yet to accept.
//   - A follower takes settings from other peers, its leaders. A dedicated peer stands
//     for one connection, which has one lease for life, or else joins the peer of its name.
//   - A stocked connection is left with the driver, which lends it without asking.
//
// # Invariants
//
// These hold whenever Next has returned nil. The simulation checks them after every step.
//
//   - No limit is exceeded, except that one which was lowered is never exceeded
//     further, and that a peer's accepted connections count apart from its others.
//   - A connection holds a slot for each of its sockets.
//   - Every checkout gets exactly one answer. It times out at its deadline, never
//     before, and NextDeadline is never after a waiter's deadline, unless that is one
//     of a crowd that is still being timed out.
//   - Nobody waits beside a connection of its peer that it may lease.
//   - A peer that wants a connection has an obstacle, and is in at most one queue.
//   - A connection with a closeReason gets no new checkout, but for the one that
//     may read what a peer sent before it hung up.
//   - No connection is evicted while it is pinned, protected, or leased and not parked.
//   - Nothing is stocked that a waiter, an eviction or a close needs.
//   - Every counter equals what a scan would find, and no input scans the peers.
//   - A peer that nothing refers to is forgotten, or is in the contact cache.
package pool
