package loop

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/berth/berth/loop/internal/address"
	"github.com/berth/berth/loop/internal/configfile"
	"github.com/berth/berth/loop/internal/redact"
)

// Config holds a loop's limits and policy. Start from [DefaultConfig] or
// [LoadConfig]: the zero value is not valid. In files and in errors a field
// goes by its name in snake_case.
type Config struct {
	// MaxConnections caps the sockets that the pool holds over all peers,
	// whether connecting, idle, leased or closing. The default is 200.
	MaxConnections int
	// MaxPerPeer caps one peer's connections, unless its [PeerConfig.Max]
	// does. Accepted ones count apart from the rest, since both ends may dial at
	// once. The default, 0, sets no limit below MaxConnections.
	MaxPerPeer int
	// MaxConnecting caps one peer's dials in flight. The default, 0, starts at 2 and
	// allows more for as long as the peer takes them well.
	MaxConnecting int
	// MaxConnectingTotal caps the dials in flight over all peers. The default,
	// 0, means half of MaxConnections, rounded up.
	MaxConnectingTotal int
	// MaxWaiters caps the waiting checkouts; one more fails with
	// ErrOverloaded. The default is 1,000,000.
	MaxWaiters int
	// MaxInbound caps the accepted connections. The default, 0, means half of
	// MaxConnections, rounded up.
	MaxInbound int
	// MaxLookups caps the host name look-ups in flight. Each adds two descriptors
	// to the reserve that the process needs beyond MaxConnections. The default, 0,
	// reserves a sixteenth of MaxConnections, from 2 to 64, and runs up to 256 if the
	// descriptor limit leaves room.
	MaxLookups int

	// CheckoutTimeout bounds a checkout that has no deadline of its own. The
	// default is 120s; 0 lets it wait for ever.
	CheckoutTimeout time.Duration
	// ConnectTimeout bounds a peer's first try and its retries together. Each
	// try gets an equal share of the time left. The default is 120s.
	ConnectTimeout time.Duration
	// ConnectRetries is how many tries may follow a failed first one. The
	// default is 3.
	ConnectRetries int
	// RetryBackoff is the pause before the first retry. It doubles with each
	// failure, but not past 30s, and jitter takes off up to half. The default is
	// 100ms; 0 retries at once.
	RetryBackoff time.Duration
	// FailFast is how long a peer whose tries ran out refuses checkouts with
	// ErrUnavailable. The default, 0, lets the next checkout try again.
	FailFast time.Duration

	// Eviction picks the idle connection that a full pool gives up. "tiered",
	// the default, takes the least recently used direct connection and keeps
	// punched ones to the last. "balanced" weighs each connection's use against
	// the time that it took to establish.
	Eviction string
	// PunchedGrace lets "tiered" eviction give up one idle punched connection
	// per this period while checkouts wait for busy direct ones. The default,
	// 0, gives up none while a direct connection remains.
	PunchedGrace time.Duration
	// FairWait is the least time for which a new connection serves its own peer's
	// waiters before a release may yield its slot to another peer. A turn is longer
	// where dials are slow. The default is 50ms.
	FairWait time.Duration

	// ContactCache is how many contacts of direct peers without a connection
	// are kept for dialling them again. The default is 10,000; 0 keeps none.
	ContactCache int
	// DNSTTL (key dns_ttl) is how long a host name's addresses are reused. The
	// default is 30s; 0 looks the name up for every dial.
	DNSTTL time.Duration

	// IdleTimeout closes a direct connection that has been idle this long,
	// unless its peer is pinned or at its minimum. The default, 0, is off.
	IdleTimeout time.Duration
	// MaxLifetime retires a direct connection at this age, less up to 20% of
	// jitter. A lease is never cut short. The default, 0, is off.
	MaxLifetime time.Duration
	// KeepAlive is the period of TCP keep-alive probes, and of the empty
	// datagrams that hold a punched UDP connection open. The default is 15s;
	// 0 is off.
	KeepAlive time.Duration
	// LeakAfter reports a lease that is held this long, with its call site.
	// The default, 0, is off.
	LeakAfter time.Duration

	// Peers gives peers, by name, settings of their own. A peer does not need
	// an entry to be checked out.
	Peers map[string]PeerConfig
	// Classes gives sets of peers, by the class's name, limits in common.
	Classes map[string]ClassConfig
}

// PeerConfig holds one peer's own settings. With the zero value a peer has the
// pool's limits, and is found as any other is.
type PeerConfig struct {
	// Addrs holds up to 64 TCP addresses (host:port), best first, or else Unix
	// socket paths, which start with "/" or "@". They replace the Resolver.
	Addrs []string
	// Contact says how to reach the peer when Addrs is not enough. Set at most
	// one of the two. A file cannot set it.
	Contact *Contact
	// Min is how many connections are kept open ahead of checkouts, as far as
	// free slots and the peer's limit allow.
	Min int
	// Max caps the peer's connections. 0 leaves that to [Config.MaxPerPeer].
	Max int
	// Pinned spares the peer's connections from eviction and IdleTimeout.
	Pinned bool
	// Paused fails the peer's checkouts with ErrPaused until it is resumed.
	Paused bool
	// PauseOnFailure clears the peer and pauses it, until it is resumed, when a
	// try fails with no retry left. It is for programs that watch their peers'
	// health themselves.
	PauseOnFailure bool
}

const (
	evictionTiered   = "tiered"
	evictionBalanced = "balanced"
)

// The ceilings leave room to add settings to each other and to the clock.
const (
	maxConfigCount    = 1_000_000_000
	maxConfigDuration = 10 * 365 * 24 * time.Hour
	// Linux refuses a keep-alive period above 32,767 seconds.
	maxKeepAlive = 9 * time.Hour
)

// DefaultConfig returns the defaults that the fields of [Config] state.
func DefaultConfig() Config {
	return Config{
		MaxConnections:  200,
		MaxWaiters:      1_000_000,
		CheckoutTimeout: 120 * time.Second,
		ConnectTimeout:  120 * time.Second,
		ConnectRetries:  3,
		RetryBackoff:    100 * time.Millisecond,
		Eviction:        evictionTiered,
		FairWait:        50 * time.Millisecond,
		ContactCache:    10_000,
		DNSTTL:          30 * time.Second,
		KeepAlive:       15 * time.Second,
	}
}

func (c *Config) counts() []configfile.Range[int] {
	return []configfile.Range[int]{
		configfile.Within("max_connections", &c.MaxConnections, 1, maxConfigCount),
		configfile.Within("max_per_peer", &c.MaxPerPeer, 0, maxConfigCount),
		configfile.Within("max_connecting", &c.MaxConnecting, 0, maxConfigCount),
		configfile.Within("max_connecting_total", &c.MaxConnectingTotal, 0, maxConfigCount),
		configfile.Within("max_waiters", &c.MaxWaiters, 1, maxConfigCount),
		configfile.Within("max_inbound", &c.MaxInbound, 0, maxConfigCount),
		configfile.Within("max_lookups", &c.MaxLookups, 0, maxConfigCount),
		configfile.Within("connect_retries", &c.ConnectRetries, 0, maxConfigCount),
		configfile.Within("contact_cache", &c.ContactCache, 0, maxConfigCount),
	}
}

func (c *Config) durations() []configfile.Range[time.Duration] {
	return []configfile.Range[time.Duration]{
		configfile.Within("checkout_timeout", &c.CheckoutTimeout, 0, maxConfigDuration),
		configfile.Within("connect_timeout", &c.ConnectTimeout, time.Millisecond, maxConfigDuration),
		configfile.Within("retry_backoff", &c.RetryBackoff, 0, maxConfigDuration),
		configfile.Within("fail_fast", &c.FailFast, 0, maxConfigDuration),
		configfile.Within("punched_grace", &c.PunchedGrace, 0, maxConfigDuration),
		configfile.Within("fair_wait", &c.FairWait, 0, maxConfigDuration),
		configfile.Within("dns_ttl", &c.DNSTTL, 0, maxConfigDuration),
		configfile.Within("idle_timeout", &c.IdleTimeout, 0, maxConfigDuration),
		configfile.Within("max_lifetime", &c.MaxLifetime, 0, maxConfigDuration),
		configfile.Within("keep_alive", &c.KeepAlive, 0, maxKeepAlive),
		configfile.Within("leak_after", &c.LeakAfter, 0, maxConfigDuration),
	}
}

func (pc *PeerConfig) counts() []configfile.Range[int] {
	return []configfile.Range[int]{
		configfile.Within("min", &pc.Min, 0, maxConfigCount),
		configfile.Within("max", &pc.Max, 0, maxConfigCount),
	}
}

func checkEviction(policy string) error {
	if policy != evictionTiered && policy != evictionBalanced {
		return fmt.Errorf("eviction is %s; it must be %q or %q", redact.Quote(policy), evictionTiered, evictionBalanced)
	}
	return nil
}

func (c Config) validate() error {
	if err := cmp.Or(configfile.CheckRanges(c.counts()...), configfile.CheckRanges(c.durations()...), checkEviction(c.Eviction)); err != nil {
		if c.Eviction == "" {
			// The likely cause is a Config written from scratch.
			return fmt.Errorf("%w; start from DefaultConfig() and change what you need", err)
		}
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(c.Peers)) {
		if err := checkPeerName(name); err != nil {
			return fmt.Errorf("peers: %w", err)
		}
		if err := c.Peers[name].validate(); err != nil {
			return fmt.Errorf("peers.%s: %w", redact.Quote(name), err)
		}
	}
	return nil
}

func (pc PeerConfig) validate() error {
	if err := configfile.CheckRanges(pc.counts()...); err != nil {
		return err
	}
	if pc.Max > 0 && pc.Min > pc.Max {
		return fmt.Errorf("min is %d; it must be from 0 to max, which is %d", pc.Min, pc.Max)
	}
	if pc.Contact == nil {
		return checkPeerAddrs(pc.Addrs)
	}
	if len(pc.Addrs) > 0 {
		return errors.New("addrs and contact are both set; move the addresses into the Contact")
	}
	if _, _, err := pc.Contact.parse(); err != nil {
		return fmt.Errorf("contact: %w", err)
	}
	return nil
}

func checkPeerAddrs(addrs []string) error {
	if len(addrs) == 0 {
		return nil
	}
	for _, addr := range addrs {
		if address.IsSocketPath(addr) != address.IsSocketPath(addrs[0]) {
			return fmt.Errorf("addrs holds both %s and %s; list only host:port addresses or only socket paths",
				redact.Address(addrs[0]), redact.Address(addr))
		}
	}
	contact := contactFor(addrs)
	if _, _, err := contact.parse(); err != nil {
		return fmt.Errorf("addrs: %w", err)
	}
	return nil
}

// contact returns how to reach the peer, or nil if pc does not say. It is a
// copy, since the caller may go on to change pc.
func (pc PeerConfig) contact() *Contact {
	var c Contact
	switch {
	case pc.Contact != nil:
		c = *pc.Contact
	case len(pc.Addrs) > 0:
		c = contactFor(pc.Addrs)
	default:
		return nil
	}
	c.Addrs = slices.Clone(c.Addrs)
	return &c
}

func contactFor(addrs []string) Contact {
	if address.IsSocketPath(addrs[0]) {
		return Contact{Network: "unix", Addrs: addrs}
	}
	return Contact{Addrs: addrs}
}

// maxConfigFile is room for well over 100,000 peer tables.
const maxConfigFile = 16 << 20

// LoadConfig reads a TOML file of up to 16 MiB over [DefaultConfig]. Keys are
// the fields of [Config] in snake_case, durations are strings such as "30s",
// each [peers."name"] table is a [PeerConfig], and each [classes."name"] table a
// [ClassConfig]. An unknown key or a bad value is an error that names the file, the
// line and the key.
func LoadConfig(path string) (Config, error) {
	file, err := os.Open(path)
	if err != nil {
		return Config{}, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxConfigFile+1))
	if err != nil {
		return Config{}, err
	}
	if len(text) > maxConfigFile {
		return Config{}, fmt.Errorf("%s: the file is over the limit of %d MiB; set further peers from code", path, maxConfigFile>>20)
	}
	return parseConfig(path, text)
}

func parseConfig(path string, text []byte) (Config, error) {
	cfg := DefaultConfig()
	peers := configfile.Table[PeerConfig]{CheckName: checkPeerName, Fields: (*PeerConfig).fields, Check: PeerConfig.validate}
	classes := configfile.Table[ClassConfig]{CheckName: checkTableName, Fields: (*ClassConfig).fields, Check: ClassConfig.validate}
	schema := configfile.Schema{
		Top:      cfg.fields(),
		Sections: []configfile.Section{peers.Section("peers", "peer", &cfg.Peers), classes.Section("classes", "class", &cfg.Classes)},
		Check: func() error {
			_, err := cfg.compileClasses()
			return err
		},
	}
	if err := configfile.Parse(path, text, schema); err != nil {
		return Config{}, err
	}
	return cfg, nil
}

func (c *Config) fields() []configfile.Field {
	return append(append(configfile.Counts(c.counts()), configfile.Durations(c.durations())...),
		configfile.Text("eviction", `"tiered" or "balanced", in quotes`, c.storeEviction))
}

func (pc *PeerConfig) fields() []configfile.Field {
	return append([]configfile.Field{
		configfile.List("addrs", `a list of addresses in quotes, such as ["192.0.2.1:6379", "192.0.2.2:6379"]`, &pc.Addrs),
		configfile.Flag("pinned", &pc.Pinned),
		configfile.Flag("paused", &pc.Paused),
		configfile.Flag("pause_on_failure", &pc.PauseOnFailure),
	}, configfile.Counts(pc.counts())...)
}

func (c *Config) storeEviction(typed string) error {
	c.Eviction = strings.ToLower(typed)
	if checkEviction(c.Eviction) != nil {
		return checkEviction(typed)
	}
	return nil
}
