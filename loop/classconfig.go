package loop

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/berth/berth/loop/internal/configfile"
	"github.com/berth/berth/loop/internal/glob"
	"github.com/berth/berth/loop/internal/redact"
	"github.com/berth/berth/pool"
)

// ClassConfig holds the limits that a set of peers has in common. A peer is in exactly one
// class: the one that matches it, or else its [Contact.Class], or else "default". The adapters'
// classes are "http", "sql", "grpc", "redis", "mongo" and "libp2p", and the clients of
// [Loop.ListenContext] are in "inbound". A setting that is 0 sets no limit of the class's own.
type ClassConfig struct {
	// Match holds patterns for peers' names, in which * stands for any text. A peer of an
	// adapter matches by its plain name too, without the adapter's tags. The longest pattern
	// that fits wins.
	//
	// Match may be nil only for the classes named above. Make it empty but not nil for a
	// class that your own contacts name.
	Match []string
	// Max caps the connections of all its peers together. At the limit, a new connection
	// evicts one of the class's own.
	Max int
	// Reserve is how many slots other classes may keep idle connections in, but not busy ones.
	Reserve int
	// MaxPerPeer replaces [Config.MaxPerPeer] for its peers. A [PeerConfig.Max] replaces both.
	MaxPerPeer int
	// MaxWaitersPerPeer caps one peer's waiting checkouts; one more fails with ErrOverloaded.
	MaxWaitersPerPeer int
	// MinInterval is the least time between the starts of two leases of one peer, also on a
	// shared connection, such as one of HTTP/2.
	MinInterval time.Duration
	// These replace [Config.IdleTimeout] and [Config.MaxLifetime] for its peers.
	IdleTimeout, MaxLifetime time.Duration
}

const maxClasses = 10_000

// builtInClasses get their peers without a pattern.
var builtInClasses = []string{pool.DefaultClass, pool.InboundClass, "http", "sql", "grpc", "redis", "mongo", "libp2p"}

func (cc *ClassConfig) counts() []configfile.Range[int] {
	return []configfile.Range[int]{
		configfile.Within("max", &cc.Max, 0, maxConfigCount),
		configfile.Within("reserve", &cc.Reserve, 0, maxConfigCount),
		configfile.Within("max_per_peer", &cc.MaxPerPeer, 0, maxConfigCount),
		configfile.Within("max_waiters_per_peer", &cc.MaxWaitersPerPeer, 0, maxConfigCount),
	}
}

func (cc *ClassConfig) durations() []configfile.Range[time.Duration] {
	return []configfile.Range[time.Duration]{
		configfile.Within("min_interval", &cc.MinInterval, 0, maxConfigDuration),
		configfile.Within("idle_timeout", &cc.IdleTimeout, 0, maxConfigDuration),
		configfile.Within("max_lifetime", &cc.MaxLifetime, 0, maxConfigDuration),
	}
}

func (cc *ClassConfig) fields() []configfile.Field {
	match := configfile.List("match", `a list of patterns in quotes, such as ["pg/*", "*.example.com:443"]`, &cc.Match)
	return slices.Concat([]configfile.Field{match}, configfile.Counts(cc.counts()), configfile.Durations(cc.durations()))
}

// checkTableName is checkClassName for a class of a Config, whose name must also be fit for a metric's label.
func checkTableName(name string) error {
	switch {
	case name == "":
		return errors.New("the class name is empty")
	case !utf8.ValidString(name):
		return fmt.Errorf("the class name %s is not UTF-8", redact.Quote(name))
	}
	return checkClassName(name)
}

// validate checks what needs no other class.
func (cc ClassConfig) validate() error {
	if err := cmp.Or(configfile.CheckRanges(cc.counts()...), configfile.CheckRanges(cc.durations()...)); err != nil {
		return err
	}
	if cc.Max > 0 && cc.Reserve > cc.Max {
		return fmt.Errorf("reserve is %d; it must be from 0 to max, which is %d", cc.Reserve, cc.Max)
	}
	for _, pattern := range cc.Match {
		if pattern == "" {
			return errors.New(`match holds an empty pattern, which fits no peer; "*" fits them all`)
		} else if len(pattern) > maxPeerName {
			return fmt.Errorf("match holds a pattern of %d bytes; the limit is %d", len(pattern), maxPeerName)
		}
	}
	return nil
}

// A classTable is a Config's classes, checked and ready for matching. It never changes.
type classTable struct {
	byName   map[string]ClassConfig
	patterns *glob.Set
}

func conflict(section, table, key string, err error) error {
	return &configfile.Conflict{Place: configfile.Place{Section: section, Table: table, Key: key}, Err: err}
}

// compileClasses checks the classes against each other, and against the rest of c.
func (c *Config) compileClasses() (classTable, error) {
	owners, reserved := map[string]string{}, 0
	for i, name := range slices.Sorted(maps.Keys(c.Classes)) {
		if err := checkTableName(name); err != nil {
			return classTable{}, fmt.Errorf("classes: %w", err)
		}
		if i == maxClasses {
			return classTable{}, conflict("classes", name, "", fmt.Errorf("there are %d classes; the limit is %d", len(c.Classes), maxClasses))
		}
		if key, err := c.checkClass(name, reserved); err != nil {
			return classTable{}, conflict("classes", name, key, err)
		}
		reserved += c.Classes[name].Reserve
		for _, pattern := range c.Classes[name].Match {
			if other, taken := owners[pattern]; taken && other != name {
				return classTable{}, conflict("classes", name, "match",
					fmt.Errorf("match holds %s, and so does that of class %s; a peer can be in only one", redact.Quote(redact.Peer(pattern)), redact.Quote(other)))
			}
			owners[pattern] = name
		}
	}
	table := classTable{maps.Clone(c.Classes), glob.Compile(owners)}
	for _, name := range slices.Sorted(maps.Keys(c.Peers)) {
		if err := table.checkPeer(name, c.Peers[name]); err != nil {
			return classTable{}, conflict("peers", name, "min", err)
		}
	}
	return table, nil
}

// checkClass returns what is wrong with a class, and at which key. reserved is what earlier classes reserve.
func (c *Config) checkClass(name string, reserved int) (key string, err error) {
	cc := c.Classes[name]
	if err := cc.validate(); err != nil {
		return "", err
	}
	switch {
	case cc.Match == nil && !slices.Contains(builtInClasses, name):
		return "", fmt.Errorf(`match is missing, so no peer is in this class; add patterns such as match = ["pg/*"], or match = [] `+
			"if your contacts name the class. Only these need none: %s", strings.Join(builtInClasses, ", "))
	case cc.Reserve > c.MaxConnections-reserved:
		others := ""
		if reserved > 0 {
			others = " and other classes reserve " + strconv.Itoa(reserved)
		}
		return "reserve", fmt.Errorf("reserve is %d%s, but max_connections is %d; lower the reserves or raise the cap", cc.Reserve, others, c.MaxConnections)
	case name != pool.InboundClass:
		return "", nil
	case c.MaxInbound > 0 && cc.Reserve > c.MaxInbound:
		return "reserve", fmt.Errorf("reserve is %d; it must be from 0 to max_inbound, which is %d", cc.Reserve, c.MaxInbound)
	}
	if key := cc.firstPeerKey(); key != "" {
		return key, fmt.Errorf("%s does not apply to a server's clients; this class takes only max and reserve", key)
	}
	return "", nil
}

// firstPeerKey returns a key that is set and is about single peers, if there is one.
func (cc ClassConfig) firstPeerKey() string {
	switch {
	case len(cc.Match) > 0:
		return "match"
	case cc.MaxPerPeer > 0:
		return "max_per_peer"
	case cc.MaxWaitersPerPeer > 0:
		return "max_waiters_per_peer"
	case cc.MinInterval > 0:
		return "min_interval"
	case cc.IdleTimeout > 0:
		return "idle_timeout"
	case cc.MaxLifetime > 0:
		return "max_lifetime"
	}
	return ""
}

// apply gives the classes to a pool's config.
func (t classTable) apply(cfg *pool.Config) {
	for _, name := range slices.Sorted(maps.Keys(t.byName)) {
		cc := t.byName[name]
		cfg.Classes = append(cfg.Classes, pool.ClassConfig{
			Name: name, Max: cc.Max, Reserve: cc.Reserve, MaxPerPeer: cc.MaxPerPeer, MaxWaitersPerPeer: cc.MaxWaitersPerPeer,
			MinInterval: cc.MinInterval, IdleTimeout: cc.IdleTimeout, MaxLifetime: cc.MaxLifetime,
		})
		if len(cc.Match) > 0 {
			cfg.Match = t.patterns.Match
		}
	}
}

// checkPeer refuses a minimum that the peer's class would never let it reach. An adapter's
// class is not known before its first checkout, so only a match can be judged.
func (t classTable) checkPeer(name string, pc PeerConfig) error {
	if pc.Min == 0 {
		return nil
	}
	class := t.patterns.Match(name)
	switch cc := t.byName[class]; {
	case cc.Max > 0 && pc.Min > cc.Max:
		return fmt.Errorf("min is %d; it must be from 0 to the max of its class %s, which is %d", pc.Min, redact.Quote(class), cc.Max)
	case pc.Max == 0 && cc.MaxPerPeer > 0 && pc.Min > cc.MaxPerPeer:
		return fmt.Errorf("min is %d, but max_per_peer of its class %s is %d; give the peer a max of its own", pc.Min, redact.Quote(class), cc.MaxPerPeer)
	}
	return nil
}
