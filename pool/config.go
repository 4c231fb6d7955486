package pool

import "time"

// Config is a pool's policy. Its fields mean what those of loop.Config do,
// except that the driver has validated them and filled in the derived limits.
type Config struct {
	MaxConnections, MaxPerPeer int
	// MaxConnecting is 0 for a slow start.
	MaxConnecting, MaxConnectingTotal int
	MaxWaiters, MaxInbound            int
	// MaxResolving and MaxLookups bound the jobs of each sort.
	MaxResolving, MaxLookups int

	CheckoutTimeout, ConnectTimeout time.Duration
	ConnectRetries                  int
	RetryBackoff, FailFast          time.Duration

	Balanced               bool
	PunchedGrace, FairWait time.Duration

	ContactCache int
	DNSTTL       time.Duration

	IdleTimeout, MaxLifetime, KeepAlive, LeakAfter time.Duration

	// DerivedInbound says that the user left MaxInbound at its default, so that it may grow.
	DerivedInbound bool

	Peers   []NamedPeer
	Classes []ClassConfig
	// Match, if not nil, returns the one of Classes that a peer is in, or "". It is given the
	// peer's name, and those of its leaders.
	Match func(names ...string) (class string)
}

// ClassConfig holds the settings of one class. Its fields mean what those of loop.ClassConfig do.
type ClassConfig struct {
	Name                                        string
	Max, Reserve, MaxPerPeer, MaxWaitersPerPeer int
	MinInterval, IdleTimeout, MaxLifetime       time.Duration
}

// NamedPeer is one peer of a Config. They are sorted by name.
type NamedPeer struct {
	Name   string
	Config PeerConfig
}

// PeerConfig holds one peer's own settings.
type PeerConfig struct {
	Contact                        *Contact
	Min, Max                       int
	Pinned, Paused, PauseOnFailure bool
}
