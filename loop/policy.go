package loop

import (
	"fmt"

	"github.com/berth/berth/loop/internal/redact"
	"github.com/berth/berth/netpoll"
	"github.com/berth/berth/pool"
)

const (
	maxResolving = 256
	// baseReserve covers the standard streams, both pollers and a few listeners.
	baseReserve = 16
)

func maxLookups(maxConnections int) int { return min(max(maxConnections/16, 2), 64) }

// reserve is how many descriptors the process needs beyond the cap. A look-up
// asks for IPv4 and IPv6 addresses on a socket each.
func reserve(maxConnections int) int { return baseReserve + 2*maxLookups(maxConnections) }

// policyOf validates cfg and translates it for the pool.
func policyOf(cfg Config) (pool.Config, error) {
	if err := cfg.validate(); err != nil {
		return pool.Config{}, fmt.Errorf("berth: %w", err)
	}
	if err := checkDescriptorLimit(cfg.MaxConnections); err != nil {
		return pool.Config{}, fmt.Errorf("berth: %w", err)
	}
	orHalf := func(limit int) int {
		if limit == 0 {
			return (cfg.MaxConnections + 1) / 2
		}
		return limit
	}
	policy := pool.Config{
		MaxConnections: cfg.MaxConnections, MaxPerPeer: cfg.MaxPerPeer,
		MaxConnecting: cfg.MaxConnecting, MaxConnectingTotal: orHalf(cfg.MaxConnectingTotal),
		MaxWaiters: cfg.MaxWaiters, MaxInbound: orHalf(cfg.MaxInbound),
		MaxResolving: maxResolving, MaxLookups: maxLookups(cfg.MaxConnections),
		CheckoutTimeout: cfg.CheckoutTimeout, ConnectTimeout: cfg.ConnectTimeout,
		ConnectRetries: cfg.ConnectRetries, RetryBackoff: cfg.RetryBackoff, FailFast: cfg.FailFast,
		Balanced: cfg.Eviction == evictionBalanced, PunchedGrace: cfg.PunchedGrace, FairWait: cfg.FairWait,
		ContactCache: cfg.ContactCache, DNSTTL: cfg.DNSTTL,
		IdleTimeout: cfg.IdleTimeout, MaxLifetime: cfg.MaxLifetime, KeepAlive: cfg.KeepAlive, LeakAfter: cfg.LeakAfter,
		Peers: make(map[string]pool.PeerConfig, len(cfg.Peers)),
	}
	for name, pc := range cfg.Peers {
		var err error
		if policy.Peers[name], err = peerPolicyOf(name, pc); err != nil {
			return pool.Config{}, err
		}
	}
	return policy, nil
}

func peerPolicyOf(name string, pc PeerConfig) (pool.PeerConfig, error) {
	policy := pool.PeerConfig{Min: pc.Min, Max: pc.Max, Pinned: pc.Pinned, Paused: pc.Paused, PauseOnFailure: pc.PauseOnFailure}
	err := pc.validate()
	if contact := pc.contact(); err == nil && contact != nil {
		policy.Contact, err = newRoute(*contact, routeConfigured)
	}
	if err != nil {
		return pool.PeerConfig{}, fmt.Errorf("berth: peer %q: %w", redact.Peer(name), err)
	}
	return policy, nil
}

func checkDescriptorLimit(maxConnections int) error {
	limit, err := netpoll.DescriptorLimit()
	if extra := reserve(maxConnections); err == nil && uint64(maxConnections+extra) > limit {
		return fmt.Errorf("max_connections is %d and needs %d more descriptors in reserve, but RLIMIT_NOFILE is %d; "+
			"lower max_connections or raise the limit (ulimit -n)", maxConnections, extra, limit)
	}
	return err
}
