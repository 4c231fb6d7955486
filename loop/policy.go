package loop

import (
	"fmt"
	"maps"
	"slices"

	"github.com/berth/berth/loop/internal/lookup"
	"github.com/berth/berth/loop/internal/redact"
	"github.com/berth/berth/netpoll"
	"github.com/berth/berth/pool"
)

const maxResolving = 256

// A policy is a Config that has been checked, with its derived limits filled in.
type policy struct {
	pool.Config
	lookups lookup.Limits
	classes classTable
}

// policyOf validates cfg and translates it for the pool.
func policyOf(cfg Config) (policy, error) {
	if err := cfg.validate(); err != nil {
		return policy{}, fmt.Errorf("berth: %w", err)
	}
	classes, err := cfg.compileClasses()
	if err != nil {
		return policy{}, fmt.Errorf("berth: %w", err)
	}
	lookups, err := fitDescriptorLimit(cfg)
	if err != nil {
		return policy{}, fmt.Errorf("berth: %w", err)
	}
	orHalf := func(limit int) int {
		if limit == 0 {
			return (cfg.MaxConnections + 1) / 2
		}
		return limit
	}
	limits := pool.Config{
		MaxConnections: cfg.MaxConnections, MaxPerPeer: cfg.MaxPerPeer,
		MaxConnecting: cfg.MaxConnecting, MaxConnectingTotal: orHalf(cfg.MaxConnectingTotal),
		MaxWaiters: cfg.MaxWaiters, MaxInbound: orHalf(cfg.MaxInbound), DerivedInbound: cfg.MaxInbound == 0,
		MaxResolving: maxResolving, MaxLookups: lookups.Calls,
		CheckoutTimeout: cfg.CheckoutTimeout, ConnectTimeout: cfg.ConnectTimeout,
		ConnectRetries: cfg.ConnectRetries, RetryBackoff: cfg.RetryBackoff, FailFast: cfg.FailFast,
		Balanced: cfg.Eviction == evictionBalanced, PunchedGrace: cfg.PunchedGrace, FairWait: cfg.FairWait,
		ContactCache: cfg.ContactCache, DNSTTL: cfg.DNSTTL,
		IdleTimeout: cfg.IdleTimeout, MaxLifetime: cfg.MaxLifetime, KeepAlive: cfg.KeepAlive, LeakAfter: cfg.LeakAfter,
	}
	for _, name := range slices.Sorted(maps.Keys(cfg.Peers)) {
		pc, err := peerPolicyOf(name, cfg.Peers[name])
		if err != nil {
			return policy{}, err
		}
		limits.Peers = append(limits.Peers, pool.NamedPeer{Name: name, Config: pc})
	}
	classes.apply(&limits)
	return policy{limits, lookups, classes}, nil
}

func peerPolicyOf(name string, pc PeerConfig) (pool.PeerConfig, error) {
	policy := pool.PeerConfig{Min: pc.Min, Max: pc.Max, Pinned: pc.Pinned, Paused: pc.Paused, PauseOnFailure: pc.PauseOnFailure}
	err := pc.validate()
	if contact := pc.contact(); err == nil && contact != nil {
		policy.Contact, err = newPlan(*contact, planConfigured)
	}
	if err != nil {
		return pool.PeerConfig{}, fmt.Errorf("berth: peer %q: %w", redact.Peer(name), err)
	}
	return policy, nil
}

const (
	// baseReserve covers the standard streams, both pollers and a few listeners.
	baseReserve = 16
	// Go's resolver asks for IPv4 and IPv6 addresses on a socket each. glibc's keeps
	// one open for each name server that it has tried, and tries up to three.
	socketsPerLookup, socketsPerCLookup = 2, 3
	// maxSpareLookups bounds the look-ups that spare descriptors allow.
	maxSpareLookups = 256
)

// fitDescriptorLimit checks that the cap and its reserve fit the process's limit,
// and returns how many look-ups may run at once.
func fitDescriptorLimit(cfg Config) (lookup.Limits, error) {
	limit, err := netpoll.DescriptorLimit()
	if err != nil {
		return lookup.Limits{}, err
	}
	reserved, culprits := cfg.MaxLookups, "max_connections or max_lookups,"
	if reserved == 0 {
		reserved, culprits = min(max(cfg.MaxConnections/16, 2), 64), "max_connections"
	}
	sockets := socketsPerLookup * uint64(reserved)
	capped := uint64(cfg.MaxConnections) + baseReserve
	if capped+sockets > limit {
		return lookup.Limits{}, fmt.Errorf("max_connections is %d and needs %d more descriptors in reserve, but RLIMIT_NOFILE is %d; "+
			"lower %s or raise the limit (ulimit -n)", cfg.MaxConnections, baseReserve+sockets, limit, culprits)
	}
	limits := lookup.Limits{Calls: reserved, CCalls: int((sockets + socketsPerCLookup - 1) / socketsPerCLookup)}
	if cfg.MaxLookups == 0 {
		// Half of what is spare is left for the program's own files.
		limits.Calls = max(reserved, int(min((limit-capped)/2/socketsPerLookup, maxSpareLookups)))
	}
	return limits, nil
}
