package inspect

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/berth/berth/loop"
)

// docs/operations.md lists the rules and their thresholds.

const (
	levelProblem = "problem"
	levelWarning = "warning"
	levelOK      = "ok"

	// minChurn keeps a handful of evictions or lost tries from counting as a trend.
	minChurn = 20
	// lately is the most that "the last minute" covers.
	lately = time.Minute + periodLength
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

// An example names a peer, with no password in it.
type example struct {
	Peer string `json:"peer"`
	Note string `json:"note"`
}

// name adds an example, unless there are enough or that peer is among them.
func (f *finding) name(peer, note string) {
	if len(f.Examples) < maxExamples && !slices.ContainsFunc(f.Examples, func(e example) bool { return e.Peer == peer }) {
		f.Examples = append(f.Examples, example{peer, note})
	}
}

// A diagnosis collects the findings about one report.
type diagnosis struct {
	*report
	seen *census
	// recent holds the incidents of the last minute, whichever of them the page lists.
	recent   []loop.Incident
	findings []finding
}

// diagnose returns at least one finding, problems first.
func diagnose(r *report, seen *census, incidents []loop.Incident) []finding {
	d := diagnosis{report: r, seen: seen}
	d.recent = slices.DeleteFunc(slices.Clone(incidents), func(i loop.Incident) bool { return i.Age >= lately })
	// The most frequent come first. The latest would change places at every update.
	slices.SortStableFunc(d.recent, func(a, b loop.Incident) int { return cmp.Or(b.Count-a.Count, cmp.Compare(a.Peer, b.Peer)) })
	d.draining()
	d.room()
	d.clients()
	d.leaks()
	d.silentPeers()
	d.failingPeers()
	d.pausedPeers()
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

func (d *diagnosis) incidents(kind string) []loop.Incident {
	return slices.DeleteFunc(slices.Clone(d.recent), func(i loop.Incident) bool { return i.Kind != kind })
}

// howOften says how many times an incident has happened, and when it last did.
func howOften(i loop.Incident) string {
	if i.Count == 1 {
		return "once, " + ago(i.Age)
	}
	return number(i.Count) + " times, last " + ago(i.Age)
}

func (d *diagnosis) draining() {
	if !d.Draining {
		return
	}
	f := finding{
		Rule: "draining", Level: levelProblem, Title: "The pool is draining",
		Evidence: fmt.Sprintf("Every checkout fails, and no client is accepted. %s still open.", counted(d.Stats.Open, "connection is", "connections are")),
		Advice:   "Drain returns when the last lease has ended.",
	}
	for _, l := range d.seen.oldest.first {
		f.name(l.Peer, l.note())
	}
	d.add(f)
}

func (d *diagnosis) evictions() {
	recent := d.Recent
	if n := recent.closed(loop.ReasonShed); n > 0 {
		d.add(finding{
			Rule: "descriptors", Level: levelProblem, Title: "The process is out of descriptors",
			Evidence: fmt.Sprintf("In the last minute the pool shed %s.", counted(n, "connection", "connections")),
			Advice:   "Raise ulimit -n, or lower max_connections.",
		})
	}
	if n := recent.closed(loop.ReasonEvicted) + recent.closed(loop.ReasonYielded); n >= minChurn && 2*n > recent.Served {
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

func (d *diagnosis) allWell() {
	f := finding{Rule: "ok", Level: levelOK, Title: "No sign of trouble"}
	f.Evidence = fmt.Sprintf("In the last minute %s served, and nothing failed.", counted(d.Recent.Served, "checkout was", "checkouts were"))
	if d.Recent.Served == 0 {
		f.Evidence = "No checkout was answered in the last minute, and nothing failed."
	}
	if d.Stats.PeakOpen < d.Stats.MaxConnections {
		f.Evidence += " The pool has never been full."
	}
	d.add(f)
}
