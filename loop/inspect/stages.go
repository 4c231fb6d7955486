package inspect

import (
	"maps"
	"slices"

	"github.com/berth/berth/loop"
)

// A stageHelp says what a stage waits for, and which settings change that.
type stageHelp struct {
	stage          loop.Stage
	waitsFor, cure string
}

var stageHelps = []stageHelp{
	{loop.StageSlot, "a slot in a full pool", "Raise max_connections."},
	{loop.StagePunchedHold, "a slot, while idle punched connections are spared", "Look at punched_grace and eviction."},
	{loop.StageClassLimit, "a slot within their class's max", "Raise the class's max, or hold its leases for less time."},
	{loop.StageClassShare, "their class's share of the cap", "The rest is in use by other classes, or kept for them. Give this class a reserve, or raise max_connections."},
	{loop.StagePeerShare, "their peer's share of its class", "Slow and busy peers leave some of their class's slots to the others. If they hang, set timeouts. If one needs more, give it a max or a class of its own. If many do, raise the class's max, or max_connections."},
	{loop.StagePeerLimit, "one of the peer's own connections", "If the peer is slow or hangs, its limit is sparing the others: mend the peer, and set timeouts. Otherwise raise max_per_peer or the peer's max. max_waiters_per_peer bounds the queue."},
	{loop.StageInterval, "the pause between their peer's leases", "Lower the class's min_interval, or ask less often. max_waiters_per_peer bounds the queue."},
	{loop.StagePermit, "a turn to dial", "Look at max_connecting, max_connecting_total, and slow dials."},
	{loop.StageResolve, "the Resolver", "Look at the Resolver's speed, and contact_cache."},
	{loop.StageLookup, "a name look-up", "Look at the name server, dns_ttl and max_lookups."},
	{loop.StageConnect, "the peer to accept", "Look at the peer and the path to it."},
	{loop.StagePunch, "a hole punch", "Check that the other end punches too."},
	{loop.StageHandshake, "the handshake", "Look at the peer's speed, and its min."},
	{loop.StageBackoff, "the next try", "Look at the last connect error, and fail_fast."},
	{loop.StageNone, "nothing: the deadline had passed", "Look at what the callers do before they ask for a connection."},
}

func isForSlot(s loop.Stage) bool { return s == loop.StageSlot || s == loop.StagePunchedHold }

// isForRoom reports whether s ends when another peer of the class gives up a slot.
func isForRoom(s loop.Stage) bool {
	return isForSlot(s) || s == loop.StageClassLimit || s == loop.StageClassShare
}

// isForLimit reports whether s comes of a limit on slots, whoever's it is.
func isForLimit(s loop.Stage) bool {
	return isForRoom(s) || s == loop.StagePeerShare || s == loop.StagePeerLimit
}

// isForDial reports whether s is spent on the peer's own tries.
func isForDial(s loop.Stage) bool {
	return s == loop.StageConnect || s == loop.StagePunch || s == loop.StageHandshake || s == loop.StageBackoff
}

type stageRow struct {
	Stage   string `json:"stage"`
	Waiting int    `json:"waiting"`
	// Timeouts are those of the last minute.
	Timeouts uint64 `json:"timeouts"`
	stageHelp
}

func (s stageRow) WaitsFor() string { return s.waitsFor }

func stageRows(waiting map[string]int, timeouts map[string]uint64) (rows []stageRow) {
	for _, help := range stageHelps {
		name := help.stage.String()
		rows = append(rows, stageRow{name, waiting[name], timeouts[name], help})
	}
	return rows
}

// busyStages leaves out the stages that have nothing to show.
func busyStages(rows []stageRow) []stageRow {
	return slices.DeleteFunc(slices.Clone(rows), func(s stageRow) bool { return s.Waiting == 0 && s.Timeouts == 0 })
}

// A classRow is one class's part of the cap.
type classRow struct {
	Name string `json:"name"`
	loop.ClassStats
}

// HeldBack says what the class's waiters wait for.
func (c classRow) HeldBack() []stageRow { return busyStages(stageRows(c.WaitingByStage, nil)) }

// classRows puts first the classes that have most waiters, and then most slots.
func classRows(classes map[string]loop.ClassStats, most int) []classRow {
	rows := []classRow{}
	for _, name := range slices.Sorted(maps.Keys(classes)) {
		rows = append(rows, classRow{name, classes[name]})
	}
	slices.SortStableFunc(rows, func(a, b classRow) int {
		if a.Waiting != b.Waiting {
			return b.Waiting - a.Waiting
		}
		return b.Open - a.Open
	})
	return rows[:min(len(rows), most)]
}
