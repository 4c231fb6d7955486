package loop_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"sync/atomic"
	"testing"
	"time"

	"github.com/berth/berth/loop"
)

// A nameServer gives every name the same answer, but none to those that start with "lame".
type nameServer struct {
	answer atomic.Pointer[nameAnswer]
	// lookups counts the queries for IPv4 addresses.
	lookups atomic.Int64
}

type nameAnswer struct {
	ips    []string
	code   byte
	silent bool
}

const (
	dnsServerFailure = 2
	dnsNoSuchName    = 3
	dnsTypeA         = 1
)

// startNameServer replaces the default resolver, so its test cannot be parallel.
func startNameServer(t *testing.T, answer nameAnswer) *nameServer {
	socket, err := net.ListenPacket("udp", "127.0.0.1:0")
	check(t, err)
	before := net.DefaultResolver
	net.DefaultResolver = &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		return net.DialUDP("udp", nil, socket.LocalAddr().(*net.UDPAddr))
	}}
	t.Cleanup(func() { net.DefaultResolver = before })
	return serveNames(t, socket, answer)
}

func serveNames(t *testing.T, socket net.PacketConn, answer nameAnswer) *nameServer {
	ns := &nameServer{}
	ns.answer.Store(&answer)
	t.Cleanup(func() { socket.Close() })
	go func() {
		for query := make([]byte, 512); ; {
			n, from, err := socket.ReadFrom(query)
			if err != nil {
				return
			}
			if reply := ns.reply(query[:n]); reply != nil {
				socket.WriteTo(reply, from)
			}
		}
	}()
	return ns
}

func (ns *nameServer) reply(query []byte) []byte {
	const header = 12
	nameEnd := header + bytes.IndexByte(query[header:], 0) + 1
	typeAndClass := query[nameEnd : nameEnd+4]
	wants4 := binary.BigEndian.Uint16(typeAndClass) == dnsTypeA
	if wants4 {
		ns.lookups.Add(1)
	}
	answer := ns.answer.Load()
	if answer.silent || bytes.HasPrefix(query[header+1:], []byte("lame")) {
		return nil
	}
	// A recursive answer that repeats the one question.
	reply := append([]byte{query[0], query[1], 0x81, 0x80 | answer.code, 0, 1, 0, 0, 0, 0, 0, 0}, query[header:nameEnd+4]...)
	for _, text := range answer.ips {
		if ip := netip.MustParseAddr(text); ip.Is4() == wants4 {
			reply[7]++
			reply = append(append(reply, 0xc0, header), typeAndClass...)
			reply = append(append(reply, 0, 0, 0, 60, 0, byte(ip.BitLen()/8)), ip.AsSlice()...)
		}
	}
	return reply
}

// named returns the server's address with a name that no search domain applies to.
func (s *server) named() string {
	_, port, _ := net.SplitHostPort(s.addr)
	return "db.berth.test.:" + port
}

func TestHostNameIsLookedUpOncePerDNSTTL(t *testing.T) {
	ns, s := startNameServer(t, nameAnswer{ips: []string{"127.0.0.1"}}), echoServer(t)
	for ttl, lookups := range map[time.Duration]int64{never: 1, 0: 3} {
		cfg := capped(4)
		cfg.DNSTTL = ttl
		for _, c := range start(t, cfg).hold(s.named(), 3) {
			check(t, echo(c))
			equal(t, "RemoteAddr", c.RemoteAddr().String(), s.addr)
		}
		equal(t, "look-ups with dns_ttl "+ttl.String(), ns.lookups.Swap(0), lookups)
	}
}

func TestHostNameWithBothFamiliesReachesTheOneThatListens(t *testing.T) {
	startNameServer(t, nameAnswer{ips: []string{"127.0.0.1", "::1"}})
	s4, s6 := twinServers(t)
	r := start(t, capped(4))
	for network, s := range map[string]*server{"tcp4": s4, "tcp6": s6} {
		c, err := r.Connect(t.Context(), network, loop.Contact{Network: network, Addrs: []string{s.named()}})
		check(t, err)
		equal(t, "RemoteAddr", c.RemoteAddr().String(), s.addr)
	}
	_, port, _ := net.SplitHostPort(refusingAddr(t))
	only6 := serve(t, "tcp6", "[::1]:"+port, echoAll)
	equal(t, "RemoteAddr", r.checkout(only6.named()).RemoteAddr().String(), only6.addr)
	equal(t, "DialFailures", r.stats().DialFailures, 0)
}

// twinServers listen on the same port of 127.0.0.1 and ::1.
func twinServers(t *testing.T) (s4, s6 *server) {
	s4 = echoServer(t)
	_, port, _ := net.SplitHostPort(s4.addr)
	return s4, serve(t, "tcp6", "[::1]:"+port, echoAll)
}

func TestUnknownHostIsNotRetriedButAFailingNameServerIs(t *testing.T) {
	recordEvents(t)
	ns, s, r := startNameServer(t, nameAnswer{}), echoServer(t), start(t, capped(2))
	for code, tries := range map[byte]int{dnsNoSuchName: 1, dnsServerFailure: 4} {
		ns.answer.Store(&nameAnswer{code: code})
		failure := r.fails(s.named(), nil)
		if dns, ok := errors.AsType[*net.DNSError](failure); !ok || dns.IsNotFound != (code == dnsNoSuchName) {
			t.Fatalf("code %d gave %v", code, failure)
		}
		equal(t, "stage", failure.Stage, loop.StageLookup)
		equal(t, "tries", len(r.happened(loop.EventResolveFailed)), tries)
	}
	equal(t, "PeakOpen", r.stats().PeakOpen, 0)
	ns.answer.Store(&nameAnswer{ips: []string{"127.0.0.1"}})
	r.use(s.named())
}

func TestBriefCheckoutTimesOutDuringALookUp(t *testing.T) {
	ns, s, r := startNameServer(t, nameAnswer{silent: true}), echoServer(t), start(t, capped(1))
	r.timesOutBehindALongOne(s.named(), loop.StageLookup)
	until(t, "the query", func() bool { return ns.lookups.Load() > 0 })
	// The look-up holds no slot.
	r.use(s.addr)
}

func TestTrafficFollowsAHostNameThatMoves(t *testing.T) {
	ns := startNameServer(t, nameAnswer{ips: []string{"127.0.0.1"}})
	old, moved := twinServers(t)
	cfg := capped(4)
	cfg.MaxLifetime, cfg.DNSTTL = 2*brief, brief
	r := start(t, cfg, loop.WithEvents(nil))
	r.use(old.named())
	ns.answer.Store(&nameAnswer{ips: []string{"::1"}})
	// A dial to the old address may itself take a while on a loaded machine.
	due := time.Now().Add(cfg.MaxLifetime + cfg.DNSTTL + time.Second)
	together(t, 4, func(int) error {
		for streak := 0; streak < 100; streak++ {
			late := time.Now().After(due)
			c, err := r.Checkout(t.Context(), old.named())
			if err != nil {
				return err
			}
			if c.RemoteAddr().String() != moved.addr {
				if streak = 0; late {
					return errors.New("the old address is still in use")
				}
			}
			err = echo(c)
			if c.Release(); err != nil {
				return err
			}
		}
		return nil
	})
	until(t, "the old address to be left", func() bool { return old.ended.Load() == old.accepts.Load() })
}
