package loop_test

import (
	"fmt"
	"net"
	"runtime/debug"
	"slices"
	"syscall"
	"testing"

	"github.com/berth/berth/loop"
)

func TestAddressThatThisHostCannotReachIsDialledOnce(t *testing.T) {
	inNamespace(t, nil, func() {
		failsAtOnce := func(contact loop.Contact, cause error) {
			t.Helper()
			r := start(t, capped(2))
			_, err := r.Connect(within(t, patience), "db", contact)
			wantFailure(t, err, cause)
			equal(t, "Dials", r.stats().Dials, 1)
		}
		failsAtOnce(loop.Contact{Addrs: []string{"[2001:db8::1]:80"}}, syscall.ENETUNREACH)
		failsAtOnce(loop.Contact{Addrs: []string{"127.0.0.1:80"}, LocalAddr: "192.0.2.1:0"}, syscall.EADDRNOTAVAIL)
		setKernel(t, "ipv6/conf/all/disable_ipv6", "1")
		failsAtOnce(loop.Contact{Addrs: []string{"[::1]:80"}}, syscall.EADDRNOTAVAIL)
		failsAtOnce(loop.Contact{Network: "udp", Addrs: []string{"[::1]:80"}}, syscall.EADDRNOTAVAIL)

		// Beside it, an address that may recover has all its tries, and gives the error.
		r := start(t, capped(2))
		_, err := r.connect("[::1]:80", refusingAddr(t))
		wantFailure(t, err, syscall.ECONNREFUSED)
		equal(t, "Dials", r.stats().Dials, 4)
	})
}

func TestRunningOutOfPortsIsNotThePeersFault(t *testing.T) {
	inNamespace(t, nil, func() {
		s := serve(t, "tcp", "127.0.0.1:80", echoAll)
		for i, contact := range []loop.Contact{{}, {LocalAddr: "127.0.0.1:0"}, {Network: "udp"}} {
			contact.Addrs = []string{s.addr}
			first := 40000 + 100*i
			setKernel(t, "ipv4/ip_local_port_range", fmt.Sprint(first, " ", first+1))
			r := start(t, capped(4))
			for range 2 {
				r.granted(r.send(loop.Request{Peer: "db", Contact: &contact}))
			}
			third := r.send(loop.Request{Peer: "db", Contact: &contact})
			until(t, "more dials than a peer has tries", func() bool { return r.stats().DialFailures > 4 })
			equal(t, "Failures", r.peer("db").Failures, 0)
			setKernel(t, "ipv4/ip_local_port_range", fmt.Sprint(first, " ", first+9))
			r.granted(third)
		}
	})
}

func TestBrokenIPv6RouteCostsOneHeadStart(t *testing.T) {
	inNamespace(t, nil, func() {
		// The router's link-layer address is nobody's, so what is sent to it vanishes.
		runIP(t, "link add near type veth peer name far", "link set near up", "link set far up",
			"address add 2001:db8:1::1/64 dev near nodad",
			"neighbour add 2001:db8:1::2 lladdr 02:00:00:00:00:01 dev near",
			"route add 2001:db8:2::/64 via 2001:db8:1::2")
		s := echoServer(t)
		r := start(t, capped(2), answering("2001:db8:2::1", "127.0.0.1"))
		for range 2 {
			r.use(echoServer(t).addr)
		}
		c := r.checkout(s.named())
		check(t, echo(c))
		equal(t, "evictions for a dial that races", r.stats().EvictedDirect, 2)
		r.use(echoServer(t).addr)
		c.Close()
		r.untilOpen(1)
		r.checkout(s.named())
		equal(t, "evictions after a dial that knows better", r.stats().EvictedDirect, 2)
	})
}

// glibc cannot be cancelled, and keeps a socket for each name server that it has tried.
func TestCResolverStaysWithinTheReserve(t *testing.T) {
	if build, _ := debug.ReadBuildInfo(); !slices.Contains(build.Settings, debug.BuildSetting{Key: "CGO_ENABLED", Value: "1"}) {
		lacking(t, "the C resolver needs cgo")
	}
	inNamespace(t, []string{"GODEBUG=netdns=cgo"}, func() {
		coverFile(t, "/etc/resolv.conf", "nameserver 127.0.0.1\nnameserver 127.0.0.2\nnameserver 127.0.0.3\noptions timeout:1 attempts:1\n")
		coverFile(t, "/etc/nsswitch.conf", "hosts: dns\n")
		var last *nameServer
		for i := range 3 {
			socket, err := net.ListenPacket("udp", fmt.Sprint("127.0.0.", i+1, ":53"))
			check(t, err)
			last = serveNames(t, socket, nameAnswer{ips: []string{"127.0.0.1"}})
		}
		s, r := echoServer(t), start(t, loop.DefaultConfig())
		r.use(s.named())
		before, most, asked := openDescriptors(), 0, 0
		until(t, "look-ups to reach the last name server", func() bool {
			asked++
			r.DialContext(within(t, brief/5), "tcp", fmt.Sprint("lame", asked, ".berth.test.:80"))
			most = max(most, openDescriptors()-before)
			return last.lookups.Load() >= 8
		})
		if most < 8 || most > 24 {
			t.Errorf("%d abandoned look-ups held up to %d descriptors; 24 are reserved for them", asked, most)
		}
		// The permits come back.
		_, port, _ := net.SplitHostPort(s.addr)
		r.use("other.berth.test.:" + port)
	})
}

func TestAddressesOfANameShareTheLoad(t *testing.T) {
	t.Parallel()
	first := echoServer(t)
	_, port, _ := net.SplitHostPort(first.addr)
	second, err := net.Listen("tcp", "127.0.0.2:"+port)
	check(t, err)
	defer second.Close()
	r, uses := start(t, capped(8), answering("127.0.0.1", "127.0.0.2")), map[string]int{}
	for range 6 {
		c, err := r.DialContext(t.Context(), "tcp", first.named())
		check(t, err)
		uses[c.RemoteAddr().String()]++
	}
	equal(t, "connections to the first address", uses[first.addr], 3)
}
