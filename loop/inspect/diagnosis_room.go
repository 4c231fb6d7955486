package inspect

import (
	"fmt"
	"maps"
	"slices"

	"github.com/berth/berth/loop"
	"github.com/berth/berth/loop/internal/redact"
)

// These rules say who has the slots that others wait for.

const nestingAdvice = "A request that holds a connection while it asks for another can wait for ever. "

// room blames a hog or a deadlock if it finds one, and the cap only otherwise.
func (d *diagnosis) room() {
	before := len(d.findings)
	for _, name := range slices.Sorted(maps.Keys(d.seen.classes)) {
		if class := d.seen.classes[name]; len(d.findings)-before < maxExamples && !d.hog(name, class) {
			d.deadlock(name, class)
		}
	}
	if len(d.findings) == before {
		d.slots()
	}
	if peers := d.seen.jammed; peers.count > 0 {
		f := finding{
			Rule: "deadlock", Level: levelProblem, Title: "Nested requests to one peer may be deadlocked",
			Evidence: counted(peers.count, "peer is", "peers are") + " at the limit, with no lease ending, and with waiters as old as the leases.",
			Advice:   nestingAdvice + "Use the one that it holds, or raise max_per_peer above the number of such requests. If the peer hangs, set timeouts.",
		}
		for _, p := range peers.first {
			f.name(redact.Peer(p.Name), holding(p)+"; "+waiting(p))
		}
		d.add(f)
	}
}

func holding(p loop.PeerSnapshot) string {
	return fmt.Sprintf("holds %s, for up to %s", counted(p.Leased, "slot", "slots"), duration(p.LeaseAge))
}

func waiting(p loop.PeerSnapshot) string {
	return fmt.Sprintf("%s, for up to %s", counted(p.Waiting, "waiter", "waiters"), duration(p.LongestWait))
}

// hog reports whether one peer has most of what its class may hold, while others go without.
func (d *diagnosis) hog(name string, class *classCensus) bool {
	hog, stats := class.largest.first[0], d.Stats.Classes[name]
	if 2*hog.Leased <= stats.Limit || hog.Leased < 2 || !isFull(stats.Busy, stats.Limit) {
		return false
	}
	f := finding{
		Rule: "slots_one_peer", Level: levelWarning, Title: "One peer holds most of the slots of class " + visible(name),
		Evidence: fmt.Sprintf("It has leased %s of the %s that the class may use, and other peers go without.", number(hog.Leased), number(stats.Limit)),
		Advice:   "Set max_per_peer, or that peer's max, to leave room for the others. If it hangs, set timeouts.",
	}
	f.name(redact.Peer(hog.Name), holding(hog))
	for _, i := range d.incidents("timeout") {
		if i.Class == name && isForRoom(i.Stage) && i.Peer != redact.Peer(hog.Name) {
			f.Level = levelProblem
			f.name(i.Peer, "timed out "+howOften(i))
		}
	}
	for _, p := range class.starved.first {
		f.name(redact.Peer(p.Name), waiting(p))
	}
	if len(f.Examples) > 1 {
		d.add(f)
	}
	return len(f.Examples) > 1
}

func (d *diagnosis) deadlock(name string, class *classCensus) {
	if !class.isDeadlock() {
		return
	}
	f := finding{
		Rule: "deadlock", Level: levelProblem, Title: "Nested requests in class " + visible(name) + " may be deadlocked",
		Evidence: fmt.Sprintf("%s not ending, and %s for a slot about as long: up to %s.",
			counted(class.unended, "lease is", "leases are"), counted(class.waiters, "checkout has waited", "checkouts have waited"), duration(class.longestWait)),
		Advice: nestingAdvice + "Put the inner peers in a class of their own, with match. If nothing nests, the holders are slow or hang: set timeouts, or raise the limit.",
	}
	f.name(redact.Peer(class.largest.first[0].Name), holding(class.largest.first[0]))
	for _, p := range class.starved.first {
		f.name(redact.Peer(p.Name), waiting(p))
	}
	d.add(f)
}

func isFull(busy, limit int) bool { return 10*busy >= 8*limit }

func (d *diagnosis) idlePunched() int { return d.seen.slots[slotUse{"idle", loop.HolePunched}] }

// slots says why checkouts wait for a slot. A wait for a victim to close is no shortage.
func (d *diagnosis) slots() {
	s, waiters, timeouts := d.Stats, 0, uint64(0)
	for _, row := range d.Stages {
		if isForSlot(row.stage) && !d.isSideEffect(row) {
			waiters, timeouts = waiters+row.Waiting, timeouts+row.Timeouts
		}
	}
	full := isFull(s.Open-s.Idle+d.idlePunched(), s.MaxConnections)
	if timeouts == 0 && (waiters == 0 || !full) {
		return
	}
	f := finding{Level: problemIf(timeouts > 0), Evidence: fmt.Sprintf(
		"%s for a slot, and %s timed out waiting in the last minute. Of %s slots, %s are leased and %s connecting.",
		counted(waiters, "checkout waits", "checkouts wait"), number(timeouts), number(s.MaxConnections), number(s.Leased), number(s.Connecting))}
	mostOfCap := func(n int) bool { return 2*n > s.MaxConnections }
	switch {
	case !full:
		f.Rule, f.Level, f.Title = "was_full", levelWarning, "The pool was short of slots"
		f.Evidence = fmt.Sprintf("In the last minute %s timed out waiting for one. Now some are free or idle.", counted(timeouts, "checkout", "checkouts"))
		f.Advice = "If such bursts are usual, raise max_connections."
	case mostOfCap(max(d.suspects().count, d.seen.stuck)):
		f.Rule, f.Title = "slots_leaked", "Old leases hold the slots"
		f.Advice = "If they have leaked, a higher cap would only put this off. If they are meant to last, raise max_connections."
	case mostOfCap(d.seen.silentSlots):
		f.Rule, f.Title = "slots_silent", "Silent peers hold the slots"
		f.Advice = "Lower connect_timeout or max_connecting_total."
	case mostOfCap(s.Open - s.Idle - s.Leased):
		f.Rule, f.Title = "slots_dialling", "The cap is too small: dials take most of it"
		f.Advice = "Raise max_connections, so that more connections are reused. If the peers are slow, lower connect_timeout or max_connecting_total."
	default:
		f.Rule, f.Title = "cap_too_small", "The cap is too small"
		f.Advice = "More leases are wanted at once than there are slots. Raise max_connections, or hold leases for less time."
	}
	d.add(f)
}

// clients says when a listener has no room. Clients then wait in the kernel, where no counter sees them.
func (d *diagnosis) clients() {
	full := d.Stats.Inbound >= d.InboundLimit && d.Stats.Inbound > 0 && d.seen.idleClients == 0
	if !full && d.ShutOut < shutOutAfter {
		return
	}
	f := finding{
		Rule: "inbound_full", Level: levelWarning, Title: "There is no room for another client",
		Evidence: fmt.Sprintf("%s accepted, of at most %s, and none can be closed now.", counted(d.Stats.Inbound, "connection is", "connections are"), number(d.InboundLimit)),
		Advice:   "Raise max_inbound or max_connections. If clients stall, give the server timeouts. If they wait for one slow peer, set max_waiters_per_peer.",
	}
	if d.ShutOut >= shutOutAfter {
		f.Level, f.Title = levelProblem, "Clients are shut out"
		f.Evidence += " New ones have waited for " + duration(d.ShutOut) + "."
	}
	d.add(f)
}
