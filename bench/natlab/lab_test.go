//go:build natlab && linux

package natlab

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth/berth/bench/internal/wan"
	"github.com/berth/berth/loop"
)

const (
	publicA  = "198.51.100.1"
	publicB  = "203.0.113.2"
	publicRV = "198.51.100.10"
	// The hosts have public IPv6 addresses, behind firewalls.
	ipv6A = "2001:db8:1::2"
	ipv6B = "2001:db8:2::2"
	// patience bounds each test.
	patience = 3 * time.Minute
)

// A nat is a router's rules. LAN stands for the host behind it.
type nat struct{ inward, outward, own, forward string }

const dropNew = `iifname "wan0" ct state new drop`

var (
	// drop keeps source ports, and drops what nobody asked for.
	drop = nat{outward: "masquerade", own: dropNew, forward: dropNew}
	// random is a symmetric NAT: each flow gets a new source port.
	random = nat{outward: "masquerade random", own: dropNew, forward: dropNew}
	// reject answers with a reset instead.
	reject = nat{outward: "masquerade", own: `iifname "wan0" ct state new meta l4proto tcp reject with tcp reset`, forward: dropNew}
	// bare only masquerades, so what nobody asked for reaches the router itself.
	bare = nat{outward: "masquerade"}
	// cone lets anyone in.
	cone = nat{outward: "masquerade", inward: `iifname "wan0" dnat to LAN`}
)

type lab struct {
	t      *testing.T
	ctx    context.Context
	prefix string
}

var labs atomic.Int32

func newLab(t *testing.T, a, b nat) *lab { return newDistantLab(t, a, b, wan.Conditions{}) }

func newDistantLab(t *testing.T, a, b nat, toB wan.Conditions) *lab {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	l := &lab{t: t, ctx: ctx, prefix: fmt.Sprintf("berth%d-", labs.Add(1))}
	for _, host := range []string{"wan", "rv", "ra", "a", "rb", "b"} {
		l.must(exec.Command("ip", "netns", "add", l.prefix+host), "")
		t.Cleanup(func() { l.must(exec.Command("ip", "netns", "del", l.prefix+host), "") })
		l.ip(host, "link set lo up")
		l.sysctl(host, "net/ipv6/conf/default/accept_dad", "0")
	}
	l.ip("wan", "link add br0 type bridge mcast_snooping 0", "link set br0 up", "addr add 198.51.100.254/24 dev br0", "addr add 2001:db8:a::fe/64 dev br0")
	for _, host := range []string{"rv", "ra"} {
		l.ip("wan", "link add to-"+host+" type veth peer name wan0 netns "+l.prefix+host, "link set to-"+host+" master br0 up")
	}
	l.check(<-l.inside("wan", func() error {
		cable, err := wan.Cable("to-rb", "wan0", toB)
		if err == nil {
			t.Cleanup(cable.Close)
		}
		return err
	}))
	l.ip("wan", "link set wan0 netns "+l.prefix+"rb", "link set to-rb up", "addr add 203.0.113.254/24 dev to-rb", "addr add 2001:db8:b::fe/64 dev to-rb",
		"route add 2001:db8:1::/64 via 2001:db8:a::1", "route add 2001:db8:2::/64 via 2001:db8:b::1")
	l.forward("wan")
	l.uplink("rv", publicRV, "198.51.100.254")
	l.uplink("ra", publicA, "198.51.100.254")
	l.uplink("rb", publicB, "203.0.113.254")
	l.site("a", "1", a)
	l.site("b", "2", b)
	return l
}

func (l *lab) uplink(host, addr, gateway string) {
	l.ip(host, "addr add "+addr+"/24 dev wan0", "link set wan0 up", "route add default via "+gateway)
}

func (l *lab) forward(router string) {
	l.sysctl(router, "net/ipv4/ip_forward", "1")
	l.sysctl(router, "net/ipv6/conf/all/forwarding", "1")
}

func (l *lab) site(host, number string, rules nat) {
	router, subnet, subnet6, uplink6 := "r"+host, "10.0."+number, "2001:db8:"+number, "2001:db8:"+host
	l.ip(router, "link add lan0 type veth peer name eth0 netns "+l.prefix+host, "link set lan0 up",
		"addr add "+subnet+".1/24 dev lan0", "addr add "+subnet6+"::1/64 dev lan0",
		"addr add "+uplink6+"::1/64 dev wan0", "route add default via "+uplink6+"::fe")
	l.ip(host, "link set eth0 up", "addr add "+subnet+".2/24 dev eth0", "route add default via "+subnet+".1",
		"addr add "+subnet6+"::2/64 dev eth0", "route add default via "+subnet6+"::1")
	l.forward(router)
	l.nft(router, "table ip6 firewall { chain passing { type filter hook forward priority filter; "+dropNew+"; }; }")
	l.nft(router, fmt.Sprintf(`table ip router {
		chain inward { type nat hook prerouting priority dstnat; %s; }
		chain outward { type nat hook postrouting priority srcnat; oifname "wan0" %s; }
		chain own { type filter hook input priority filter; %s; }
		chain passing { type filter hook forward priority filter; %s; }
	}`, strings.ReplaceAll(rules.inward, "LAN", subnet+".2"), rules.outward, rules.own, rules.forward))
}

func (l *lab) command(host string, args ...string) *exec.Cmd {
	return exec.CommandContext(l.ctx, "ip", append([]string{"netns", "exec", l.prefix + host}, args...)...)
}

func (l *lab) must(cmd *exec.Cmd, input string) {
	l.t.Helper()
	cmd.Stdin = strings.NewReader(input + "\n")
	if out, err := cmd.CombinedOutput(); err != nil {
		l.t.Fatalf("%v: %v\n%s\n%s", cmd, err, input, out)
	}
}

func (l *lab) ip(host string, commands ...string) {
	l.must(exec.Command("ip", "-n", l.prefix+host, "-batch", "-"), strings.Join(commands, "\n"))
}

func (l *lab) nft(host, rules string) { l.must(l.command(host, "nft", "-f", "-"), rules) }

func (l *lab) sysctl(host, key, value string) {
	l.check(<-l.inside(host, func() error { return os.WriteFile("/proc/sys/"+key, []byte(value), 0) }))
}

func (l *lab) check(err error) {
	l.t.Helper()
	if err != nil {
		l.t.Fatal(err)
	}
}

// inside runs f on a thread of host's, so that the sockets f opens are host's.
func (l *lab) inside(host string, f func() error) <-chan error {
	done := make(chan error, 1)
	go func() {
		runtime.LockOSThread() // for good: the thread ends with the goroutine
		namespace, err := os.Open("/run/netns/" + l.prefix + host)
		if err == nil {
			err = unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET)
			namespace.Close()
		}
		if err == nil {
			err = f()
		}
		done <- err
	}()
	return done
}

// pool runs a loop on host. The reactor opens every socket on Run's goroutine.
func (l *lab) pool(host string, keepAlive time.Duration, opts ...loop.Option) *loop.Loop {
	cfg := loop.DefaultConfig()
	cfg.KeepAlive = keepAlive
	return l.poolWith(host, cfg, opts...)
}

func (l *lab) poolWith(host string, cfg loop.Config, opts ...loop.Option) *loop.Loop {
	pool, err := loop.New(cfg, opts...)
	l.check(err)
	stopped := l.inside(host, func() error { return pool.Run(l.ctx) })
	l.t.Cleanup(func() { l.check(<-stopped) })
	return pool
}
