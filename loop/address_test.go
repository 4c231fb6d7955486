package loop

import (
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"testing"
)

func addressIP(text string) endpoint {
	addr := netip.MustParseAddrPort(text)
	return endpoint{ip: addr.Addr(), port: addr.Port()}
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

var addressGood = []struct {
	network, addr string
	want          endpoint
}{
	{"", "192.0.2.1:80", addressIP("192.0.2.1:80")},
	{"tcp6", "[2001:DB8::1]:65535", addressIP("[2001:db8::1]:65535")},
	{"udp", "[fe80::1%eth0]:1", addressIP("[fe80::1%eth0]:1")},
	{"tcp4", "[::ffff:192.0.2.1]:80", addressIP("192.0.2.1:80")},
	{"tcp", ":80", addressIP("127.0.0.1:80")},
	{"udp6", ":80", addressIP("[::1]:80")},
	{"tcp", "0.0.0.0:80", addressIP("127.0.0.1:80")},
	{"tcp", "[::]:80", addressIP("[::1]:80")},
	{"udp4", "localhost:53", endpoint{host: "localhost", port: 53}},
	{"tcp", "1_db-A.example.:5432", endpoint{host: "1_db-A.example.", port: 5432}},
	{"unix", "run/my db.sock", endpoint{path: "run/my db.sock"}},
	{"unix", "@db", endpoint{path: "@db"}},
	{"unix", strings.Repeat("/", maxSocketPath), endpoint{path: strings.Repeat("/", maxSocketPath)}},
}

func TestAddressParses(t *testing.T) {
	for _, c := range addressGood {
		got, local, err := parseContact(Contact{Network: c.network, Addrs: []string{c.addr}})
		if err != nil || local.IsValid() || !slices.Equal(got, []endpoint{c.want}) {
			t.Errorf("%s %q = %+v, %v, %v; want %+v", c.network, c.addr, got, local, err, c.want)
		}
	}
}

var addressBad = []struct{ network, addr, want string }{
	{"", "", "it is empty"},
	{"", "db.example", "port is missing"},
	{"", "db.example:", "port is missing"},
	{"", "[::1]", "port is missing"},
	{"", "[::1]:", "port is missing"},
	{"", "db:http", `port "http" is not a number`},
	{"", "db:65536", "0 to 65535"},
	{"", "db:-1", "0 to 65535"},
	{"", "db:0", "port 0 cannot be dialled"},
	{"", "redis://db:6379", "it is a URL; write only host:port"},
	{"", "db:6379/0", "a path"},
	{"", "user@db:22", "a user name"},
	{"", "2001:db8::1:443", "needs brackets"},
	{"", "[::1:443", "brackets are misplaced"},
	{"", " db:1", "a space"},
	{"", "db:1\r", "control character"},
	{"", "a:1,b:1", "a list"},
	{"", "192.0.2.256:1", "not a valid IP address"},
	{"", "192.0.02.1:1", "not a valid IP address"},
	{"", "bücher.example:1", "xn--"},
	{"", "*:1", `holds '*'`},
	{"", "db..example:1", "a dot"},
	{"", strings.Repeat("a.", 127) + "a:1", "limit is 253"},
	{"", strings.Repeat("a", 600), "limit is 512"},
	{"", "/run/db.sock", `Network to "unix"`},
	{"tcp4", "[::1]:1", `network "tcp4" cannot use an IPv6 address; use network "tcp"`},
	{"udp6", "192.0.2.1:1", `cannot use an IPv4 address; use network "udp"`},
	{"unix", "", "it is empty"},
	{"unix", strings.Repeat("/", maxSocketPath+1), "shorter path"},
	{"unix", "\x00db", "NUL"},
	{"unix", "unix:///run/db", "URL"},
	{"sctp", "db:1", `unknown network "sctp"; use tcp`},
}

func TestBadAddressNamesCauseAndFix(t *testing.T) {
	for _, c := range addressBad {
		_, _, err := parseContact(Contact{Network: c.network, Addrs: []string{c.addr}})
		configWantError(t, err, c.want)
	}
}

func TestAddressErrorHidesAPassword(t *testing.T) {
	for _, addr := range []string{"redis://user:hunter2@db:6379", "user:hunter2@db:6379"} {
		_, _, err := parseContact(Contact{Addrs: []string{addr}})
		if configWantError(t, err, "db:6379"); err != nil && strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%v shows the password", err)
		}
	}
}

func TestContactKeepsItsOrderUpToTheLimit(t *testing.T) {
	c := Contact{Kind: HolePunched, LocalAddr: ":4000"}
	var want []endpoint
	for i := range maxContactAddrs {
		addr := net.JoinHostPort([]string{"192.0.2.1", "2001:db8::1"}[i%2], strconv.Itoa(100-i))
		c.Addrs, want = append(c.Addrs, addr), append(want, addressIP(addr))
	}
	got, local, err := parseContact(c)
	if err != nil || !slices.Equal(got, want) || !local.Addr().IsUnspecified() || local.Port() != 4000 {
		t.Errorf("got %v, %v, %v", got, local, err)
	}
	c.Addrs = append(c.Addrs, "db:1")
	_, _, err = parseContact(c)
	configWantError(t, err, "65 addresses", "limit is 64")
}

func TestBadContactIsRefused(t *testing.T) {
	one, two := []string{"192.0.2.1:1"}, []string{"192.0.2.1:1", "[2001:db8::1]:1"}
	for want, c := range map[string]Contact{
		"no address":                     {},
		"Kind is 7":                      {Kind: 7, Addrs: one},
		`address "db": the port`:         {Addrs: []string{"db:1", "db"}},
		"a punch needs a LocalAddr":      {Kind: HolePunched, Addrs: one},
		"a punch cannot use port 0":      {Kind: HolePunched, Addrs: one, LocalAddr: ":0"},
		"cannot be punched":              {Kind: HolePunched, Network: "unix", Addrs: []string{"/a"}, LocalAddr: "/b"},
		"exactly one address":            {Kind: HolePunched, Network: "udp", Addrs: two, LocalAddr: ":1"},
		"leave LocalAddr empty":          {Network: "unix", Addrs: []string{"/a"}, LocalAddr: "/b"},
		`but address "[2001:db8::1]:1"`:  {Addrs: two, LocalAddr: "192.0.2.9:0"},
		`local address "db:1": a host n`: {Addrs: one, LocalAddr: "db:1"},
		`local address "4000": the port`: {Addrs: one, LocalAddr: "4000"},
	} {
		_, _, err := parseContact(c)
		configWantError(t, err, want)
	}
}

func TestLocalAddressParsesWithoutALookup(t *testing.T) {
	for _, c := range []struct {
		network, addr string
		want          endpoint
	}{
		{"", ":0", addressIP("0.0.0.0:0")},
		{"tcp6", ":80", addressIP("[::]:80")},
		{"tcp", "LocalHost:0", addressIP("127.0.0.1:0")},
		{"udp6", "localhost:1", addressIP("[::1]:1")},
		{"udp", "[::ffff:192.0.2.1]:1", addressIP("192.0.2.1:1")},
		{"unix", "/run/a", endpoint{path: "/run/a"}},
	} {
		if got, err := parseLocalAddr(c.network, c.addr); err != nil || got != c.want {
			t.Errorf("%s %q = %+v, %v; want %+v", c.network, c.addr, got, err, c.want)
		}
	}
	_, err := parseLocalAddr("ip", ":0")
	configWantError(t, err, "unknown network")
}

func addressWantWellFormed(t *testing.T, e endpoint) {
	t.Helper()
	set := slices.DeleteFunc([]bool{e.host != "", e.ip.IsValid(), e.path != ""}, func(is bool) bool { return !is })
	if len(set) != 1 || e.ip.Is4In6() {
		t.Errorf("malformed endpoint %+v", e)
	}
}

// FuzzParseAddress checks that an address gives either a tidy error, or an
// endpoint that is well formed and agrees with package netip.
func FuzzParseAddress(f *testing.F) {
	for _, c := range addressGood {
		f.Add(c.network, c.addr, "", false)
		f.Add(c.network, c.addr, "localhost:1", true)
	}
	for _, c := range addressBad {
		f.Add(c.network, c.addr, c.addr, false)
	}
	f.Fuzz(func(t *testing.T, network, addr, localAddr string, punch bool) {
		if bound, err := parseLocalAddr(network, localAddr); err != nil {
			configWantTidy(t, err)
		} else if addressWantWellFormed(t, bound); bound.host != "" {
			t.Errorf("%q needs a look-up", localAddr)
		}
		c := Contact{Network: network, Addrs: []string{addr}, LocalAddr: localAddr}
		if punch {
			c.Kind = HolePunched
		}
		remotes, local, err := parseContact(c)
		if err != nil {
			configWantTidy(t, err)
			return
		}
		got := remotes[0]
		addressWantWellFormed(t, got)
		if local.IsValid() != (localAddr != "") || punch && local.Port() == 0 || (got.port == 0) != (network == "unix") {
			t.Errorf("remote %+v, local %v", got, local)
		}
		want, err := netip.ParseAddrPort(addr)
		if ip := want.Addr().Unmap(); err == nil && network != "unix" && !ip.IsUnspecified() && got != (endpoint{ip: ip, port: want.Port()}) {
			t.Errorf("got %+v, want %v", got, want)
		}
	})
}
