package pool

import (
	"time"

	"github.com/berth/berth/pool/internal/clock"
)

// Every number that changes a decision is here, or at the top of the internal package that
// uses it. Most are ratios of times that the pool measures, so that one set serves both a
// loopback and a satellite link.

const never = clock.Never

// Waiting.
const (
	// A waiter needs the needPercentile of each step ahead of it, plus 1/needMargin.
	// Without a margin the estimate drifts down, as it learns from those who only just made it.
	needPercentile, needMargin = 95, 4
	// After a hang-up on a query that runs on, a waiter is late once it has spent 1/waryPart of its time.
	waryPart = 4
	// wakeSlack is for the caller's goroutine to be scheduled.
	wakeSlack = 2 * time.Millisecond
	// overloadMemory is how long the pool counts as overloaded after the last sign of it.
	overloadMemory = time.Second
	// With manyWaiters, a btree node for each costs more than looking at some of them twice.
	manyWaiters = 32
	// One in sharedSampling leases of a shared connection is timed, as that allocates.
	sharedSampling = 8
)

// Dialling.
const (
	// firstNameWait is how long a first try waits for one host name while its contact
	// has other addresses to offer.
	firstNameWait = 2 * time.Second
	// firstUseGrace is how long a look-up's answer stays good for the dial that asked.
	firstUseGrace = 30 * time.Second
	// crowdedRace is how many sockets a try may gather in a full pool, so that one
	// long list of dead addresses does not evict every idle connection.
	crowdedRace = 4
	// punchRoundTime is the mean time between the rounds of a punch.
	punchRoundTime = 100 * time.Millisecond
	// Bytes keep a dial's handshake from stalling for answeredGrace, which covers a round
	// trip through a relay or a lost segment. longestAnswered ends that if they only trickle.
	answeredGrace, longestAnswered = 2 * time.Second, 10 * time.Second
	// The pause before a fresh try doubles with each that stalled, this many times.
	stallDoublings = 4
)

// Retrying.
const (
	maxBackoff = 30 * time.Second
	// minRest separates one series from the next, when no failed checkout would end them.
	minRest = time.Second
	// maxDoublings keeps shifted durations far from overflow.
	maxDoublings = 20
	// These bound the pause after this host has run out of descriptors or ports.
	minLocalBackoff, maxLocalBackoff = 10 * time.Millisecond, 500 * time.Millisecond
	// These bound how long after a peer's latest lease began one of its connections is expected back.
	minHope, maxHope = 2 * time.Second, 30 * time.Second
)

// Sharing slots between peers.
const (
	// A turn lasts this many median dials, so that at most a fifth of a contested
	// slot's time goes on dialling.
	dialsPerTurn = 4
	// A lease is long, and its slot not expected back, after twice the 95th percentile
	// of leases or minLongLease.
	minLongLease = time.Second
	// drainCheckPeriod is how often a draining connection checks that its slot is still wanted.
	drainCheckPeriod = 20 * time.Millisecond
	// deferredTurns bounds how long a peer gives way to forwarded checkouts, so that it never
	// starves. A request that is passed on through full nodes takes about as long.
	deferredTurns = 4
)

// A class that was held back is made way for during this many of its leases, within these bounds.
const poorestLeases, minPoorest, maxPoorest = 8, 100 * time.Millisecond, 5 * time.Second

// Accepting.
const (
	inboundHandshakeTimeout = 10 * time.Second
	// waitForDial is how long an arrival waits for a dial that would leave a direct
	// connection to evict, before it takes a punched one.
	waitForDial = 250 * time.Millisecond
	// standoff is how long an arrival waits before it takes the slot of a dial that is in its
	// handshake. Jitter may halve it, which still outlasts a distant TLS 1.2 handshake.
	// It doubles up to maxStandoffs times.
	standoff, maxStandoffs = 3 * time.Second, 5
)

// Evicting, and protection from it.
const (
	// The balanced policy cannot measure what an adopted connection cost.
	adoptedDirectCost, adoptedPunchedCost = 50 * time.Millisecond, time.Second
	// firstChance is how long an accepted connection may stay silent. It is twice the
	// round trip to the far side of the world.
	firstChance = time.Second
	// Peers nearer than minRoundTrip get no protection for a follow-up request, so that their
	// order of eviction stays exact. None gets it more than maxFollowUps times in a row.
	minRoundTrip, maxFollowUps = 20 * time.Millisecond, 8
	// A caller that comes straight back is awaited for 1/comebackPart of a dial, or
	// minComeback. That is all that a wrong guess costs.
	comebackPart, minComeback = 8, time.Millisecond
	// trafficPeriod is how often a connection with traffic is looked at. A silent one never is.
	trafficPeriod, minTrafficPeriod = 250 * time.Millisecond, time.Millisecond
	// streamGap is the longest silence within a stream. Pings come further apart.
	streamGap = 750 * time.Millisecond
	// recentTraffic is how lately bytes must have passed for a connection to count as in
	// use. It covers a lost segment in the middle of a request from far away.
	recentTraffic = 2 * time.Second
)

// Closing.
const (
	// lifetimeJitter is the largest part of max_lifetime that a connection loses,
	// so that connections opened together do not close together.
	lifetimeJitter = 0.2
	// duplicateQuiet is how long a duplicate must be idle before it closes. It is more than
	// a round trip, so that what the other end sent before it knew is still answered.
	duplicateQuiet = 750 * time.Millisecond
	// doubtedQuiet is the same for a preferred connection that may be dead. It is longer, so
	// that if the other end is alive and closes the duplicate, that comes first.
	doubtedQuiet = 2 * time.Second
	// Paused flushes may hold 1/pausedPart of the cap. Beyond that, one is abandoned when it
	// has been reported as paused for pauseGrace.
	pausedPart, pauseGrace = 4, 1500 * time.Millisecond
	// A goodbye waits goodbyeQuiet for more data once the other end has had its half-close,
	// and longestGoodbye in all if that end keeps sending.
	goodbyeQuiet, longestGoodbye = time.Second, 5 * time.Second
	// A new connection waits victimWait for its victim to close. If the victim is flushing it
	// waits flushWait, or up to longestFlushWait while earlier victims are still flushing.
	victimWait, flushWait, longestFlushWait = time.Second, 3 * time.Second, 15 * time.Second
	// These bound how often the driver is asked for room to deliver.
	minRedelivery, maxRedelivery = time.Millisecond, 50 * time.Millisecond
)

// Stocking.
const (
	// stockTime is the longest that a connection stays stocked. Recalling this often
	// costs a hot peer nothing measurable.
	stockTime = 20 * time.Millisecond
	// A peer is hot after this many leases, each within stockTime of the last.
	hotLeases = 16
)
