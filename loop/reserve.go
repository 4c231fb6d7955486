package loop

import (
	"fmt"

	"github.com/berth/berth/loop/internal/lookup"
	"github.com/berth/berth/netpoll"
)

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
