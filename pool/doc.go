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
//     Arrivals (inbound.go) take turns with dials, and checkouts that pass a
//     request on (forwarding.go) go first.
//   - reserve (slots.go) takes a free slot, or has a victim (eviction.go) closed.
//   - begin (dial.go) opens the socket, racing (racing.go) addresses in their order
//     (addresses.go). The driver answers with Connected and Established, or with a
//     failure (backoff.go, hope.go).
//   - serve (leases.go) gives the connection to the next in the peer's lineup
//     (lineup.go). So does a release, unless the slot yields (fairness.go).
//
// # Words
//
//   - A try is one attempt to connect, and a series is a first try with its retries.
//     A job is a Resolver call or a look-up. Each try or job holds a permit of its gate.
//   - A try or job is stalled once it has run far longer than good ones do. It may then
//     be displaced: ended, so that another peer gets its permit.
//   - A waiter is timely while it can still finish by its deadline, and late after.
//     A contender is a queued peer that has a timely waiter and has not been displaced.
//   - A victim is a connection that is closed for its slot. A protected connection or
//     permit cannot be taken for the moment. Spare slots and permits are unused ones.
//   - An arrival is a socket that a listener has yet to accept.
//   - A follower takes settings from other peers, its leaders. A dedicated peer stands
//     for one connection, which has one lease for life.
//   - A stocked connection is left with the driver, which lends it without asking.
//
// # Invariants
//
// These hold whenever Next has returned nil. The simulation checks them after
// every step.
//
//   - No limit is exceeded, except that one which was lowered is never exceeded
//     further, and that a peer's accepted connections count apart from its others.
//   - A connection holds a slot for each of its sockets.
//   - Every checkout gets exactly one answer. It times out at its deadline, never
//     before, and NextDeadline is never after a waiter's deadline, unless that is one
//     of a crowd that is still being timed out (expiry.go).
//   - Nobody waits beside a connection of its peer that has room for a lease,
//     unless that is a duplicate which is draining (duplicates.go).
//   - A peer that wants a connection has an obstacle, and is in at most one queue.
//   - A connection with a closeReason gets no new checkout, but for the one that
//     may read what a peer sent before it hung up.
//   - Pinned connections are not evicted, nor leased ones unless they are parked
//     (unseen.go), nor any that is protected (newcomers.go, followups.go).
//   - Nothing is stocked (stock.go) that a waiter, an eviction or a close needs.
//   - Every counter equals what a scan would find, and no input scans the peers.
//   - A peer that nothing refers to is forgotten, or is in the contact cache.
package pool

// The files, by subject. A struct that Pool, peer or Conn embeds is declared beside
// the code that uses it.
//
// The core
//
//	pool.go, action.go    the Pool, its time, and what Next returns
//	peer.go, conn.go      a peer and its limits; a connection and its states
//	pursuit.go            the part of a peer that exists only while it wants a connection
//	effort.go, expiry.go  spreading work that has no bound over several ticks
//	list.go, lru.go       containers
//
// Waiting
//
//	waiters.go            a checkout, until its answer
//	available.go          the connection that a checkout would get
//	lineup.go, hurried.go which of a peer's waiters is served next
//	scheduling.go         what a peer's next dial lacks
//	gate.go, queue.go     permits, and which peer gets the next
//	admission.go          whose turn it is for a slot: a dial, an adoption or an arrival
//	stalls.go             which try or job gives up its permit
//	estimates.go          who can still finish, from recent times
//	leaselog.go           how long leases last
//	forwarding.go         priority for checkouts that pass a request on
//	constants.go          the scheduler's numbers, with their reasons
//
// Connecting
//
//	contacts.go           which contact a peer uses
//	resolving.go          jobs
//	lookups.go, hosts.go  look-ups that peers share, and their cached answers
//	dial.go, establish.go one try, from its slot to the end of its handshake
//	answers.go            a handshake that is still moving, and so not stalled
//	racing.go             a try's several sockets
//	addresses.go          the order of a contact's addresses
//	punch.go              the rounds and slots of a hole punch
//	backoff.go, hope.go   what follows a failed try, and the last of a series
//	exhaustion.go         a process that is out of descriptors or ports
//	inbound.go            slots for arrivals
//	adoption.go           slots for connections that were made elsewhere
//	dedicated.go          dedicated peers
//
// Using and closing
//
//	leases.go             grants and releases
//	stock.go              stocked connections
//	delivery.go           watched connections that have data
//	unseen.go             parked leases, and traffic that no lease shows
//	duplicates.go         two peers that have dialled each other at once
//	slots.go              the cap's accounting
//	eviction.go           the choice of victim
//	fairness.go           when a busy peer yields a slot
//	newcomers.go          protection for a connection that was just accepted
//	followups.go          protection while the other end's next request may be on its way
//	comeback.go           keeping a connection for a caller who comes straight back
//	ageing.go             idle timeouts, lifetimes and keep-alives
//	closing.go            flushes and goodbyes
//
// Control
//
//	control.go            one peer's settings, Clear and Resume
//	following.go          followers
//	linksettings.go       one connection's settings
//	reconfigure.go        a new Config
//	shutdown.go           Drain and Stop
//
// Reporting, which changes no decision
//
//	stages.go             what a waiter waits for
//	waitstats.go          where its time went
//	overload.go           whether a timeout was due to the pool's limits
//	leaks.go              leases that are held too long
//	walk.go               listing peers and connections
//	errors.go, events.go, stats.go
