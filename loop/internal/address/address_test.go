package address

import (
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"testing"
)

func addressIP(text string) Endpoint {
	addr := netip.MustParseAddrPort(text)
	return Endpoint{IP: addr.Addr(), Port: addr.Port()}
}

var addressGood = []struct {
	network, addr string
	want          Endpoint
}{
	{"", "192.0.2.1:80", addressIP("192.0.2.1:80")},
	{"tcp6", "[2001:DB8::1]:65535", addressIP("[2001:db8::1]:65535")},
	{"udp", "[fe80::1%eth0]:1", addressIP("[fe80::1%eth0]:1")},
	{"tcp4", "[::ffff:192.0.2.1]:80", addressIP("192.0.2.1:80")},
	{"tcp", ":80", addressIP("127.0.0.1:80")},
	{"udp6", ":80", addressIP("[::1]:80")},
	{"tcp", "0.0.0.0:80", addressIP("127.0.0.1:80")},
	{"tcp", "[::]:80", addressIP("[::1]:80")},
	{"udp4", "localhost:53", Endpoint{Host: "localhost", Port: 53}},
	{"tcp", "1_db-A.example.:5432", Endpoint{Host: "1_db-A.example.", Port: 5432}},
	{"unix", "run/my db.sock", Endpoint{Path: "run/my db.sock"}},
	{"unix", "@db", Endpoint{Path: "@db"}},
	{"unix", strings.Repeat("/", maxSocketPath), Endpoint{Path: strings.Repeat("/", maxSocketPath)}},
}

func TestAddressParses(t *testing.T) {
	for _, c := range addressGood {
		got, local, err := Parse(Spec{Network: c.network, Addrs: []string{c.addr}})
		if err != nil || local.IsValid() || !slices.Equal(got, []Endpoint{c.want}) {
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
		_, _, err := Parse(Spec{Network: c.network, Addrs: []string{c.addr}})
		wantError(t, err, c.want)
	}
}

func TestAddressErrorHidesAPassword(t *testing.T) {
	for _, addr := range []string{"redis://user:hunter2@db:6379", "user:hunter2@db:6379"} {
		_, _, err := Parse(Spec{Addrs: []string{addr}})
		if wantError(t, err, "db:6379"); err != nil && strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%v shows the password", err)
		}
	}
}

func TestContactKeepsItsOrderUpToTheLimit(t *testing.T) {
	c := Spec{Punched: true, LocalAddr: ":4000"}
	var want []Endpoint
	for i := range MaxAddrs {
		addr := net.JoinHostPort([]string{"192.0.2.1", "2001:db8::1"}[i%2], strconv.Itoa(100-i))
		c.Addrs, want = append(c.Addrs, addr), append(want, addressIP(addr))
	}
	got, local, err := Parse(c)
	if err != nil || !slices.Equal(got, want) || !local.Addr().IsUnspecified() || local.Port() != 4000 {
		t.Errorf("got %v, %v, %v", got, local, err)
	}
	c.Addrs = append(c.Addrs, "db:1")
	_, _, err = Parse(c)
	wantError(t, err, "65 addresses", "limit is 64")
}

func TestBadContactIsRefused(t *testing.T) {
	one, two := []string{"192.0.2.1:1"}, []string{"192.0.2.1:1", "[2001:db8::1]:1"}
	for want, c := range map[string]Spec{
		"no address":                     {},
		`address "db": the port`:         {Addrs: []string{"db:1", "db"}},
		"a punch needs a LocalAddr":      {Punched: true, Addrs: one},
		"a punch cannot use port 0":      {Punched: true, Addrs: one, LocalAddr: ":0"},
		"cannot be punched":              {Punched: true, Network: "unix", Addrs: []string{"/a"}, LocalAddr: "/b"},
		"exactly one address":            {Punched: true, Network: "udp", Addrs: two, LocalAddr: ":1"},
		"leave LocalAddr empty":          {Network: "unix", Addrs: []string{"/a"}, LocalAddr: "/b"},
		`but address "[2001:db8::1]:1"`:  {Addrs: two, LocalAddr: "192.0.2.9:0"},
		`local address "db:1": a host n`: {Addrs: one, LocalAddr: "db:1"},
		`local address "4000": the port`: {Addrs: one, LocalAddr: "4000"},
	} {
		_, _, err := Parse(c)
		wantError(t, err, want)
	}
}

func TestLocalAddressParsesWithoutALookup(t *testing.T) {
	for _, c := range []struct {
		network, addr string
		want          Endpoint
	}{
		{"", ":0", addressIP("0.0.0.0:0")},
		{"tcp6", ":80", addressIP("[::]:80")},
		{"tcp", "LocalHost:0", addressIP("127.0.0.1:0")},
		{"udp6", "localhost:1", addressIP("[::1]:1")},
		{"udp", "[::ffff:192.0.2.1]:1", addressIP("192.0.2.1:1")},
		{"unix", "/run/a", Endpoint{Path: "/run/a"}},
	} {
		if got, err := ParseLocal(c.network, c.addr); err != nil || got != c.want {
			t.Errorf("%s %q = %+v, %v; want %+v", c.network, c.addr, got, err, c.want)
		}
	}
	_, err := ParseLocal("ip", ":0")
	wantError(t, err, "unknown network")
}

func addressWantWellFormed(t *testing.T, e Endpoint) {
	t.Helper()
	set := slices.DeleteFunc([]bool{e.Host != "", e.IP.IsValid(), e.Path != ""}, func(is bool) bool { return !is })
	if len(set) != 1 || e.IP.Is4In6() {
		t.Errorf("malformed Endpoint %+v", e)
	}
}

// FuzzParseAddress checks that an address gives either a tidy error, or an
// Endpoint that is well formed and agrees with package netip.
func FuzzParseAddress(f *testing.F) {
	for _, c := range addressGood {
		f.Add(c.network, c.addr, "", false)
		f.Add(c.network, c.addr, "localhost:1", true)
	}
	for _, c := range addressBad {
		f.Add(c.network, c.addr, c.addr, false)
	}
	f.Fuzz(func(t *testing.T, network, addr, localAddr string, punch bool) {
		if bound, err := ParseLocal(network, localAddr); err != nil {
			wantTidy(t, err)
		} else if addressWantWellFormed(t, bound); bound.Host != "" {
			t.Errorf("%q needs a look-up", localAddr)
		}
		c := Spec{Network: network, Addrs: []string{addr}, LocalAddr: localAddr}
		if punch {
			c.Punched = true
		}
		remotes, local, err := Parse(c)
		if err != nil {
			wantTidy(t, err)
			return
		}
		got := remotes[0]
		addressWantWellFormed(t, got)
		if local.IsValid() != (localAddr != "") || punch && local.Port() == 0 || (got.Port == 0) != (network == "unix") {
			t.Errorf("remote %+v, local %v", got, local)
		}
		want, err := netip.ParseAddrPort(addr)
		if ip := want.Addr().Unmap(); err == nil && network != "unix" && !ip.IsUnspecified() && got != (Endpoint{IP: ip, Port: want.Port()}) {
			t.Errorf("got %+v, want %v", got, want)
		}
	})
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	if err == nil || slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(err.Error(), part) }) {
		t.Errorf("error %v; want one with %q", err, parts)
	}
}

// wantTidy fails unless err is one short line that is safe on a terminal.
func wantTidy(t *testing.T, err error) {
	t.Helper()
	if text := err.Error(); len(text) > 1500 || strings.ContainsFunc(text, func(r rune) bool { return !strconv.IsPrint(r) }) {
		t.Errorf("untidy error of %d bytes: %.2000q", len(text), text)
	}
}
