package loop

import "github.com/berth/berth/pool"

// Stage is what a checkout waits for. Its String is in snake case, such as
// "peer_limit". Later releases may add stages.
type Stage = pool.Stage

const (
	// StageNone says that the checkout did not wait.
	StageNone = pool.StageNone
	// StageSlot waits for a slot in a full pool that has nothing to evict.
	StageSlot = pool.StageSlot
	// StagePunchedHold waits for a busy direct connection rather than evict an
	// idle punched one. See [Config.PunchedGrace].
	StagePunchedHold = pool.StagePunchedHold
	// StagePeerLimit waits for a release, as the peer may have no more connections.
	StagePeerLimit = pool.StagePeerLimit
	// StagePermit waits for a turn under [Config.MaxConnecting] or
	// [Config.MaxConnectingTotal].
	StagePermit = pool.StagePermit
	// StageResolve waits for the [Resolver].
	StageResolve = pool.StageResolve
	// StageLookup waits for a host name's addresses.
	StageLookup = pool.StageLookup
	// StageConnect waits for the peer to accept.
	StageConnect = pool.StageConnect
	// StagePunch waits for a hole punch.
	StagePunch = pool.StagePunch
	// StageHandshake waits for the [Handshake].
	StageHandshake = pool.StageHandshake
	// StageBackoff waits for the next try, after the peer failed or the process
	// ran out of descriptors or ports.
	StageBackoff = pool.StageBackoff
)
