package inspect

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/berth/berth/loop"
	"github.com/berth/berth/loop/internal/redact"
)

// The rules here are those of docs/operations.md, and docs/inspect.md gives their thresholds.

const (
	levelProblem = "problem"
	levelWarning = "warning"
	levelOK      = "ok"

	// minChurn keeps a handful of evictions or lost tries from counting as a trend.
	minChurn = 20
)

// A finding is one line of the diagnosis. Its Rule does not change with its wording.
type finding struct {
	Rule     string    `json:"rule"`
	Level    string    `json:"level"`
	Title    string    `json:"title"`
	Evidence string    `json:"evidence"`
	Advice   string    `json:"advice,omitempty"`
	Examples []example `json:"examples,omitempty"`
}

type example struct {
	Peer string `json:"peer"`
	Note string `json:"note"`
}

type stageHelp struct {
	stage    loop.Stage
	WaitsFor string `json:"-"`
	LookAt   string `json:"-"`
}

// The first slotStages of stageHelps are waits for a slot.
const slotStages = 2

var stageHelps = []stageHelp{
	{loop.StageSlot, "a slot in a full pool", "max_connections"},
	{loop.StagePunchedHold, "a slot, while idle punched connections are spared", "punched_grace and eviction"},
	{loop.StagePeerLimit, "one of the peer's own connections", "max_per_peer, the peer's max, and how long leases are held"},
	{loop.StagePermit, "a turn to dial", "max_connecting, max_connecting_total, and slow dials"},
	{loop.StageResolve, "the Resolver", "the Resolver's speed, and contact_cache"},
	{loop.StageLookup, "a name look-up", "dns_ttl and max_lookups"},
	{loop.StageConnect, "the peer to accept", "the network, and the peer's min"},
	{loop.StagePunch, "a hole punch", "whether the other end punches too"},
	{loop.StageHandshake, "the handshake", "the peer's speed, and its min"},
	{loop.StageBackoff, "the next try", "the last connect error, and fail_fast"},
}

// A diagnosis collects the findings about one report.
type diagnosis struct {
	*report
	seen     *census
	findings []finding
}

// diagnose returns at least one finding, problems first.
func diagnose(r *report, seen *census) []finding {
	d := diagnosis{report: r, seen: seen}
	d.slots()
	d.leaks()
	d.peers()
	d.stages()
	d.evictions()
	d.losses()
	if len(d.findings) == 0 {
		d.allWell()
	}
	slices.SortStableFunc(d.findings, func(a, b finding) int { return cmp.Compare(a.Level, b.Level) }) // "problem" < "warning"
	return d.findings
}

func (d *diagnosis) add(f finding) { d.findings = append(d.findings, f) }

func problemIf(harmful bool) string {
	if harmful {
		return levelProblem
	}
	return levelWarning
}

func (d *diagnosis) suspects() top[lease] {
	if d.LeakAfter > 0 {
		return d.seen.reported
	}
	return d.seen.old
}

// slotWaits returns the waiters for a slot, and the timeouts of the last minute that were.
func (d *diagnosis) slotWaits() (waiting int, timeouts uint64) {
	for _, s := range d.Stages[:slotStages] {
		waiting, timeouts = waiting+s.Waiting, timeouts+s.Timeouts
	}
	return waiting, timeouts
}

func (d *diagnosis) idlePunched() int { return d.seen.slots[slotUse{"idle", loop.HolePunched}] }

func (d *diagnosis) leaks() {
	suspects := d.suspects()
	if suspects.count == 0 {
		return
	}
	f := finding{
		Rule: "leaks", Level: problemIf(2*suspects.count >= d.Stats.MaxConnections), Title: "These leases look leaked",
		Evidence: fmt.Sprintf("%s held for over %s.", counted(suspects.count, "connection has been", "connections have been"), duration(cmp.Or(d.LeakAfter, suspectAfter))),
		Advice:   "Make sure that every path from the checkout ends in Release or Close.",
	}
	if d.LeakAfter == 0 {
		f.Advice = "Unless they are meant to last, set leak_after: new leases then show where they were checked out."
	}
	for _, l := range suspects.first {
		note := "held for " + duration(l.LeaseAge)
		if l.Site != "" {
			note += ", from " + shortSite(l.Site)
		}
		f.Examples = append(f.Examples, example{redact.Peer(l.Peer), note})
	}
	d.add(f)
}

// slots says why checkouts wait for a slot. A wait for a victim to close is no shortage.
func (d *diagnosis) slots() {
	s := d.Stats
	waiting, timeouts := d.slotWaits()
	full := 10*(s.Open-s.Idle+d.idlePunched()) >= 8*s.MaxConnections
	if timeouts == 0 && (waiting == 0 || !full) {
		return
	}
	f := finding{Level: problemIf(timeouts > 0), Evidence: fmt.Sprintf(
		"%s for a slot, and %s timed out waiting in the last minute. Of %s slots, %s are leased and %s connecting.",
		counted(waiting, "checkout waits", "checkouts wait"), number(timeouts), number(s.MaxConnections), number(s.Leased), number(s.Connecting))}
	mostOfCap := func(n int) bool { return 2*n > s.MaxConnections }
	switch largest := d.seen.largest.first; {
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
	case len(largest) > 0 && mostOfCap(largest[0].Leased) && largest[0].Waiting < waiting:
		f.Rule, f.Title = "slots_one_peer", "One peer holds most of the slots"
		f.Advice = "Set max_per_peer, or that peer's max, to leave room for the others."
		f.Examples = []example{{redact.Peer(largest[0].Name), counted(largest[0].Open, "slot", "slots")}}
	case mostOfCap(s.Open - s.Idle - s.Leased):
		f.Rule, f.Title = "slots_dialling", "The cap is too small: dials take most of it"
		f.Advice = "Raise max_connections, so that more connections are reused. If the peers are slow, lower connect_timeout or max_connecting_total."
	default:
		f.Rule, f.Title = "cap_too_small", "The cap is too small"
		f.Advice = "More leases are wanted at once than there are slots. Raise max_connections, or hold leases for less time."
	}
	d.add(f)
}

func (d *diagnosis) peers() {
	d.silentPeers()
	d.addPeers(d.seen.failing, finding{
		Rule: "failing_peers", Title: "These peers are failing", Advice: "With fail_fast, their checkouts fail at once after the tries have run out.",
	}, "had an error since last connecting")
	d.addPeers(d.seen.paused, finding{
		Rule: "paused_peers", Title: "These peers are paused", Advice: "Their checkouts fail until Resume.",
	}, "been paused")
}

// silentPeers goes by the tries that the pool has given up, if those are many: when
// silent peers outnumber the permits, each loses its try before that is old.
func (d *diagnosis) silentPeers() {
	f := finding{Rule: "silent_peers", Title: "These peers are silent", Advice: "Check the peers and the path to them."}
	recent := d.Recent
	lost := recent.closes[loop.ReasonDisplaced.String()] + recent.closes[loop.ReasonAbandoned.String()]
	if lost >= minChurn && 4*lost > recent.Dials {
		d.addPeers(d.seen.unreached, f, fmt.Sprintf("no connection and an unanswered try. In the last minute %s tries were given up, for %s dials",
			number(lost), number(recent.Dials)))
		return
	}
	f.Advice += " A lower connect_timeout gives up sooner."
	d.addPeers(d.seen.silent, f, "no connection, and a try unanswered for over "+duration(silentAfter))
}

func (d *diagnosis) addPeers(peers top[loop.PeerSnapshot], f finding, what string) {
	if peers.count == 0 {
		return
	}
	f.Level = problemIf(peers.first[0].Waiting > 0)
	f.Evidence = counted(peers.count, "peer has ", "peers have ") + what + "."
	for _, p := range peers.first {
		note := counted(p.Waiting, "waiter", "waiters")
		if p.LastError != "" {
			note += "; " + redact.Text(p.LastError, p.Name)
		}
		f.Examples = append(f.Examples, example{redact.Peer(p.Name), note})
	}
	d.add(f)
}

// stages sums up the timeouts that were not for a slot, by the stage that had most.
func (d *diagnosis) stages() {
	_, inSlot := d.slotWaits()
	others := d.Recent.Timeouts - inSlot
	if others == 0 {
		return
	}
	worst := slices.MaxFunc(d.Stages[slotStages:], func(a, b stageRow) int { return cmp.Compare(a.Timeouts, b.Timeouts) })
	f := finding{Rule: "timeouts", Level: problemIf(100*others >= d.Recent.Served)}
	if worst.Timeouts == 0 {
		f.Title, f.Advice = "Checkouts arrive after their deadline", "Look at what the callers do first."
		f.Evidence = fmt.Sprintf("In the last minute %s timed out without waiting.", number(others))
	} else {
		f.Title, f.Advice = "Checkouts time out waiting for "+worst.WaitsFor, "Look at "+worst.LookAt+"."
		f.Evidence = fmt.Sprintf("In the last minute %s timed out in stage %s, and %s were served.", number(worst.Timeouts), worst.Stage, number(d.Recent.Served))
	}
	if d.Stats.Overloaded && d.Recent.overloadTimeouts > inSlot {
		f.Evidence += " The pool is overloaded: more is asked of it than its limits allow."
	}
	d.add(f)
}

func (d *diagnosis) evictions() {
	recent := d.Recent
	if n := recent.closes[loop.ReasonShed.String()]; n > 0 {
		d.add(finding{
			Rule: "descriptors", Level: levelProblem, Title: "The process is out of descriptors",
			Evidence: fmt.Sprintf("In the last minute the pool shed %s.", counted(n, "connection", "connections")),
			Advice:   "Raise ulimit -n, or lower max_connections.",
		})
	}
	if n := recent.closes[loop.ReasonEvicted.String()] + recent.closes[loop.ReasonYielded.String()]; n >= minChurn && 2*n > recent.Served {
		d.add(finding{
			Rule: "churn", Level: levelWarning, Title: "Most checkouts pay for a dial",
			Evidence: fmt.Sprintf("In the last minute %s connections were evicted, for %s checkouts served.", number(n), number(recent.Served)),
			Advice:   "The peers in regular use outnumber the slots. Raise max_connections, or pin the dearest peers.",
		})
	}
	if held := d.Stats.WaitingByStage[loop.StagePunchedHold.String()]; held > 0 && 4*d.idlePunched() >= d.Stats.MaxConnections || recent.evictedPunched > 0 {
		d.add(finding{
			Rule: "punched", Level: levelWarning, Title: "Punched connections leave too little room",
			Evidence: fmt.Sprintf("%s to spare them, and the last minute saw %s evicted.", counted(held, "checkout waits", "checkouts wait"), number(recent.evictedPunched)),
			Advice:   "Raise max_connections.",
		})
	}
}

func (d *diagnosis) losses() {
	recent := d.Recent
	if n := recent.OtherFailures; 10*n > recent.Served {
		d.add(finding{
			Rule: "failures", Level: levelWarning, Title: "Checkouts fail before their deadline",
			Evidence: fmt.Sprintf("In the last minute %s refused, cancelled or failed to connect, and %s served.", counted(n, "was", "were"), number(recent.Served)),
			Advice:   "Their errors give the cause, such as max_waiters or a peer that is down.",
		})
	}
	if recent.dropped > 0 {
		d.add(finding{
			Rule: "dropped", Level: levelWarning, Title: "Replies, events or log lines are being dropped",
			Evidence: fmt.Sprintf("In the last minute %s found no room.", number(recent.dropped)),
			Advice:   "Give their channel a larger buffer, or read it faster. The JSON's stats say which it is.",
		})
	}
}

func (d *diagnosis) allWell() {
	f := finding{Rule: "ok", Level: levelOK, Title: "No sign of trouble"}
	f.Evidence = fmt.Sprintf("In the last minute %s served, and none timed out.", counted(d.Recent.Served, "checkout was", "checkouts were"))
	if d.Recent.Served == 0 {
		f.Evidence = "No checkout was answered in the last minute."
	}
	if d.Stats.PeakOpen < d.Stats.MaxConnections {
		f.Evidence += " The pool has never been full."
	}
	d.add(f)
}
