package inspect

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/berth/berth/loop"
	"github.com/berth/berth/loop/internal/redact"
)

// Each count of failures has a rule here that fires whenever it has grown. The counts decide,
// and the incidents only supply names: the record of those is bounded.

// maxSites bounds the lines of code that the finding of leaks names.
const maxSites = 8

func (d *diagnosis) suspects() leasesBySite {
	if d.LeakAfter > 0 {
		return d.seen.reported
	}
	return d.seen.old
}

func (d *diagnosis) leaks() {
	held := d.suspects()
	if held.count == 0 && d.Recent.Leaks == 0 {
		return
	}
	f := finding{
		Rule: "leaks", Level: problemIf(2*held.count >= d.Stats.MaxConnections), Title: "These leases look leaked",
		Advice: "Make sure that every path from the checkout ends in Release or Close, and that response bodies are closed.",
	}
	f.Evidence = fmt.Sprintf("In the last minute %s reported.", counted(d.Recent.Leaks, "leak was", "leaks were"))
	if held.count > 0 {
		f.Evidence = fmt.Sprintf("%s held for over %s.", counted(held.count, "connection has been", "connections have been"), duration(cmp.Or(d.LeakAfter, suspectAfter)))
	}
	if d.LeakAfter == 0 {
		f.Advice += " Set leak_after to see where new leases are checked out."
	}
	// Each line of code gets one example, and those with no line come last.
	bySite := map[string]example{}
	for _, i := range d.incidents("leak") {
		bySite[i.Site] = example{i.Peer, "leaked " + howOften(i) + from(i.Site)}
	}
	for site, leases := range held.sites {
		note := leases.first[0].note()
		if leases.count > 1 {
			note += ", with " + number(leases.count-1) + " more"
		}
		bySite[site] = example{leases.first[0].Peer, note}
	}
	for _, site := range slices.Sorted(maps.Keys(bySite)) {
		if site != "" && len(f.Examples) < maxSites {
			f.Examples = append(f.Examples, bySite[site])
		}
	}
	if unknown, ok := bySite[""]; ok {
		f.Examples = append(f.Examples, unknown)
	}
	d.add(f)
}

// silentPeers goes by the tries that the pool has given up, if those are many: when
// silent peers outnumber the permits, each loses its try before that is old.
func (d *diagnosis) silentPeers() {
	f := finding{Rule: "silent_peers", Title: "These peers are silent", Advice: "Check the peers and the path to them."}
	lost := d.Recent.closed(loop.ReasonDisplaced) + d.Recent.closed(loop.ReasonAbandoned)
	if lost >= minChurn && 4*lost > d.Recent.Dials && d.seen.unreached.count > d.seen.silent.count {
		d.addPeers(d.seen.unreached, f, fmt.Sprintf("no connection and an unanswered try. In the last minute %s tries were given up, for %s dials",
			number(lost), number(d.Recent.Dials)))
		return
	}
	f.Advice += " A lower connect_timeout gives up sooner."
	d.addPeers(d.seen.silent, f, "left a try unanswered for over "+duration(silentAfter))
}

func (d *diagnosis) pausedPeers() {
	d.addPeers(d.seen.paused, finding{Rule: "paused_peers", Title: "These peers are paused", Advice: "Their checkouts fail until Resume."}, "been paused")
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
			note += "; " + ago(p.LastErrorAge) + ": " + redact.Text(p.LastError, p.Name)
		}
		f.name(redact.Peer(p.Name), note)
	}
	d.add(f)
}

// failingPeers names a peer whose tries have failed, though the pool may have forgotten it since.
func (d *diagnosis) failingPeers() {
	tries := d.incidents("try")
	if len(tries) == 0 && d.Recent.DialFailures == 0 {
		return
	}
	f := finding{
		Rule: "recovered_peers", Level: levelWarning, Title: "These peers failed, and have connected since",
		Evidence: fmt.Sprintf("In the last minute %s of %s failed.", number(d.Recent.DialFailures), counted(d.Recent.Dials, "dial", "dials")),
	}
	if d.Recent.DialFailures == 0 {
		f.Evidence = "In the last minute their tries failed before they had an address to dial."
	}
	if failing := slices.DeleteFunc(slices.Clone(tries), func(i loop.Incident) bool { return i.Recovered }); len(failing) > 0 || len(tries) == 0 {
		tries = failing
		f.Rule, f.Title = "failing_peers", "These peers are failing"
		f.Level = problemIf(d.Recent.failed() > 0 || d.Stats.WaitingByStage[loop.StageBackoff.String()] > 0)
		f.Advice = "With fail_fast, their checkouts fail at once after the tries have run out."
	}
	for _, i := range tries {
		f.name(i.Peer, howOften(i)+": "+i.Error)
	}
	d.add(f)
}

// stages has a finding for each stage in which checkouts have timed out, or wait long. The
// waits for a slot have rules of their own, and so have the long waits for a dial.
func (d *diagnosis) stages() {
	for _, row := range d.Stages {
		slow := d.seen.slow[row.stage]
		if isForSlot(row.stage) || d.isSideEffect(row) || row.Timeouts == 0 && (slow == nil || isForDial(row.stage) || row.stage == loop.StageInterval) {
			continue
		}
		f := finding{
			Rule: "timeouts", Level: problemIf(row.Timeouts > 0 && 100*row.Timeouts >= d.Recent.Served),
			Title: "Checkouts time out waiting for " + row.waitsFor, Advice: row.cure,
			Evidence: fmt.Sprintf("In the last minute %s timed out in stage %s, and %s served in all.", number(row.Timeouts), row.Stage, counted(d.Recent.Served, "was", "were")),
		}
		if row.Timeouts == 0 {
			f.Rule, f.Title = "held_back", "Checkouts wait long for "+row.waitsFor
			f.Evidence = fmt.Sprintf("%s in stage %s. None has timed out.", counted(row.Waiting, "checkout waits", "checkouts wait"), row.Stage)
		} else if row.stage == loop.StageNone {
			f.Title = "Checkouts arrive after their deadline"
		}
		for _, i := range d.incidents("timeout") {
			if i.Stage == row.stage {
				f.name(i.Peer, inClass(i.Class)+"timed out "+howOften(i))
			}
		}
		if slow != nil {
			for _, p := range slow.first {
				f.name(redact.Peer(p.Name), inClass(p.Class)+waiting(p))
			}
		}
		d.add(f)
	}
}

// isSideEffect reports whether row has a lesser part of the timeouts of one overloaded class, whose
// waiters meet several limits by turns. The stage that has most is enough to say so.
func (d *diagnosis) isSideEffect(row stageRow) bool {
	worst := slices.MaxFunc(d.Stages, func(a, b stageRow) int { return cmp.Compare(a.Timeouts, b.Timeouts) })
	if !isForLimit(row.stage) || !isForLimit(worst.stage) || 2*row.Timeouts >= worst.Timeouts {
		return false
	}
	classes := map[string]bool{}
	for _, i := range d.incidents("timeout") {
		if i.Stage == row.stage || i.Stage == worst.stage {
			classes[i.Class] = true
		}
	}
	return row.Timeouts > 0 && len(classes) == 1
}

// onlyFailingPeersFail reports whether the finding of failing peers explains every failed checkout.
func (d *diagnosis) onlyFailingPeersFail() bool {
	failed, tries := d.incidents("checkout"), d.incidents("try")
	return len(failed) > 0 && !slices.ContainsFunc(failed, func(checkout loop.Incident) bool {
		return !slices.ContainsFunc(tries, func(try loop.Incident) bool {
			return try.Peer == checkout.Peer && try.Error == checkout.Error && !try.Recovered
		})
	})
}

func inClass(class string) string {
	if class == "" {
		return ""
	}
	return "class " + class + "; "
}

func (d *diagnosis) losses() {
	recent := d.Recent
	if n := recent.OtherFailures; n > 0 && !d.onlyFailingPeersFail() {
		f := finding{
			Rule: "failures", Level: problemIf(10*n > recent.Served), Title: "Checkouts fail before their deadline",
			Evidence: fmt.Sprintf("In the last minute %s refused, cancelled or failed to connect, and %s served.", counted(n, "was", "were"), number(recent.Served)),
		}
		for _, i := range d.incidents("checkout") {
			f.name(i.Peer, howOften(i)+": "+i.Error)
		}
		d.add(f)
	}
	// A failed close beyond the failed dials is the handshake of an accepted connection.
	failed := recent.closed(loop.ReasonFailed)
	if n := recent.closed(loop.ReasonIOError) + failed - min(failed, recent.DialFailures); n > 0 {
		f := finding{
			Rule: "broken", Level: levelWarning, Title: "Connections break",
			Evidence: fmt.Sprintf("In the last minute %s in an I/O error or a failed handshake.", counted(n, "connection ended", "connections ended")),
		}
		for _, i := range d.incidents("broken") {
			f.name(i.Peer, howOften(i)+": "+i.Error)
		}
		d.add(f)
	}
	if n := recent.flushesAbandoned; n > 0 {
		d.add(finding{
			Rule: "unsent", Level: levelProblem, Title: "Written data was lost",
			Evidence: fmt.Sprintf("In the last minute %s closed before the other end had taken all that was written.", counted(n, "connection was", "connections were")),
			Advice:   "Readers that pause may keep a quarter of the slots. Look at those peers, or raise max_connections.",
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
