package loop

import (
	"math"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"
)

// configWantError fails unless err's text holds each of parts.
func configWantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	if err == nil {
		t.Errorf("no error; want one with %q", parts)
		return
	}
	for _, part := range parts {
		if !strings.Contains(err.Error(), part) {
			t.Errorf("error %q lacks %q", err, part)
		}
	}
}

// configKeyOf derives a field's key apart from the product's own tables.
func configKeyOf(field string) string {
	if field == "DNSTTL" {
		return "dns_ttl"
	}
	return strings.ToLower(regexp.MustCompile(`([a-z])([A-Z])`).ReplaceAllString(field, "${1}_${2}"))
}

func TestZeroConfigPointsToDefaultConfig(t *testing.T) {
	configWantError(t, Config{}.validate(), "DefaultConfig")
	configWantError(t, Config{MaxConnections: 10}.validate(), "max_waiters is 0", "DefaultConfig")
	if err := DefaultConfig().validate(); err != nil {
		t.Error(err)
	}
}

func TestEveryNumericSettingIsBoundedAtBothEnds(t *testing.T) {
	for field := range reflect.TypeFor[Config]().Fields() {
		if !field.Type.ConvertibleTo(reflect.TypeFor[int]()) {
			continue
		}
		for _, value := range []int64{-1, math.MaxInt64 >> (64 - field.Type.Bits())} {
			cfg := DefaultConfig()
			reflect.ValueOf(&cfg).Elem().FieldByIndex(field.Index).SetInt(value)
			configWantError(t, cfg.validate(), configKeyOf(field.Name)+" is ", "it must be from ")
		}
	}
}

func TestZeroIsRefusedOnlyWhereItHasNoMeaning(t *testing.T) {
	needed := map[string]bool{"MaxConnections": true, "MaxWaiters": true, "ConnectTimeout": true, "Eviction": true}
	for field := range reflect.TypeFor[Config]().Fields() {
		cfg := DefaultConfig()
		reflect.ValueOf(&cfg).Elem().FieldByIndex(field.Index).SetZero()
		if err := cfg.validate(); (err != nil) != needed[field.Name] {
			t.Errorf("zero %s: error %v", field.Name, err)
		}
	}
}

func TestConfigErrorNamesKeyValueAndRange(t *testing.T) {
	for want, change := range map[string]func(*Config){
		"max_connections is -5; it must be from 1 to 1000000000":   func(c *Config) { c.MaxConnections = -5 },
		"keep_alive is 10h0m0s; it must be from 0s to 9h0m0s":      func(c *Config) { c.KeepAlive = 10 * time.Hour },
		`eviction is "lru"; it must be "tiered" or "balanced"`:     func(c *Config) { c.Eviction = "lru" },
		"peers: the peer name is empty":                            func(c *Config) { c.Peers = map[string]PeerConfig{"": {}} },
		`peers."a\n": min is 3; it must be from 0 to max, which i`: func(c *Config) { c.Peers = map[string]PeerConfig{"a\n": {Min: 3, Max: 2}} },
	} {
		cfg := DefaultConfig()
		change(&cfg)
		configWantError(t, cfg.validate(), want)
	}
}

func TestMinimumsMayAddUpToMoreThanTheCap(t *testing.T) {
	cfg := DefaultConfig()
	cfg.Peers = map[string]PeerConfig{"a": {Min: 150}, "b": {Min: 150, Max: 150}}
	if err := cfg.validate(); err != nil {
		t.Error(err)
	}
}

func TestBadPeerConfigIsRefused(t *testing.T) {
	addrs := []string{"192.0.2.1:1"}
	for want, pc := range map[string]PeerConfig{
		"min is -1":                         {Min: -1},
		"max is -1":                         {Max: -1},
		"addrs and contact are both set":    {Addrs: addrs, Contact: &Contact{Addrs: addrs}},
		"contact: the contact has no addr":  {Contact: &Contact{}},
		`addrs: address "db": the port is`:  {Addrs: []string{"db"}},
		`holds both "/run/a" and "db:5432"`: {Addrs: []string{"/run/a", "db:5432"}},
	} {
		configWantError(t, pc.validate(), want)
	}
}

func TestPeerContactIsACopyOnTheRightNetwork(t *testing.T) {
	if c := (PeerConfig{Min: 1, Addrs: []string{}}).contact(); c != nil {
		t.Errorf("contact = %+v without an address", c)
	}
	for addr, network := range map[string]string{"db:1": "", "/run/db": "unix", "@db": "unix"} {
		for _, pc := range []PeerConfig{{Addrs: []string{addr}}, {Contact: &Contact{Network: network, Addrs: []string{addr}}}} {
			got := pc.contact()
			clear(pc.Addrs)
			if pc.Contact != nil {
				clear(pc.Contact.Addrs)
				pc.Contact.Network = "udp"
			}
			if want := (&Contact{Network: network, Addrs: []string{addr}}); !reflect.DeepEqual(got, want) {
				t.Errorf("contact = %+v, want %+v", got, want)
			}
		}
	}
}

func TestPeerNameIsCheckedWithoutAllocatingOrEchoing(t *testing.T) {
	longest := strings.Repeat("x", maxPeerName)
	var err error
	if allocs := testing.AllocsPerRun(10, func() { err = checkPeerName(longest) }); allocs != 0 || err != nil {
		t.Errorf("%v allocations, error %v", allocs, err)
	}
	configWantError(t, checkPeerName(""), "empty")
	configWantError(t, checkPeerName(longest+"x"), "1025 bytes", "limit is 1024")
	configWantTidy(t, checkPeerName(strings.Repeat("\n", 1<<20)))
}

func TestContactOfUnknownKindIsRefused(t *testing.T) {
	_, _, err := (&Contact{Kind: 7, Addrs: []string{"192.0.2.1:1"}}).parse()
	configWantError(t, err, "Kind is 7")
}
