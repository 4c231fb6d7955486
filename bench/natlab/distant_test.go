//go:build natlab && linux

package natlab

import (
	"context"
	"crypto/ed25519"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"flag"
	"fmt"
	"io"
	"math/big"
	"math/rand/v2"
	"net"
	"net/netip"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/berth/berth/bench/internal/wan"
	"github.com/berth/berth/loop"
)

var punches = flag.Int("punches", 40, "how many punches each test makes at each delay")

const firstPort = 10000

// A series is many punches between a and b, each from a port of its own.
type series struct {
	a, b nat
	loss float64
	// skew is how far apart the two ends may start.
	skew                 time.Duration
	udp, dual, listenTLS bool
	// oneSlot gives each end of each punch a loop with a cap of 1.
	oneSlot bool
	// agreed has the ends wait for a common start, with no router hop between the NATs.
	agreed bool
	// share is how many of the punches must carry a word each way.
	share float64
}

func TestTheEndsOfADualStackPunchKeepTheSameSocketDespiteLoss(t *testing.T) {
	series{a: drop, b: drop, dual: true, loss: 0.05, skew: time.Second / 2, share: 0.9}.run(t)
}

func TestADualStackPunchMakesDoWithOneSlotAtEachEnd(t *testing.T) {
	series{a: drop, b: drop, dual: true, oneSlot: true, skew: 2 * time.Second, share: 0.9}.run(t)
}

func TestUDPPunchesCrossPlainMasquerade(t *testing.T) {
	series{a: bare, b: bare, udp: true, skew: time.Second, share: 0.9}.run(t)
}

func TestAnAgreedStartCrossesMasqueradeWithNoRouterBetween(t *testing.T) {
	series{a: bare, b: bare, udp: true, agreed: true, skew: time.Second, share: 0.9}.run(t)
}

func TestTLSWorksWithListenersWhicheverEndIsReachable(t *testing.T) {
	series{a: cone, b: random, listenTLS: true, skew: time.Second, share: 1}.run(t)
}

func (s series) run(t *testing.T) {
	t.Parallel()
	for _, delay := range []time.Duration{20, 100, 250} {
		delay *= time.Millisecond
		t.Run(fmt.Sprint(delay), func(t *testing.T) {
			l := newDistantLab(t, s.a, s.b, wan.Conditions{Delay: delay, Jitter: 0.2, Loss: s.loss})
			if s.agreed {
				l.nft("wan", "table ip hidden { chain hop { type filter hook prerouting priority raw; ip ttl set 64; }; }")
			}
			talked, split := 0, 0
			for i, ends := range s.punchAll(l) {
				a, b := ends[0], ends[1]
				if a.conn != nil && b.conn != nil && overIPv6(a.conn) != overIPv6(b.conn) {
					split++
				}
				if err := errors.Join(a.err, b.err); err != nil {
					t.Logf("punch %d: %v", i, err)
				} else {
					talked++
				}
			}
			t.Logf("of %d punches, %d talked and %d kept different sockets", *punches, talked, split)
			if split > 0 || float64(talked) < s.share*float64(*punches) {
				t.Fail()
			}
		})
	}
}

func overIPv6(c net.Conn) bool { return c.RemoteAddr().String()[0] == '[' }

type outcome struct {
	conn *loop.Conn
	err  error
}

func (s series) punchAll(l *lab) [][2]outcome {
	// The starts are spread out, so that the work does not add a delay of its own.
	const spacing = 20 * time.Millisecond
	hosts := [2]struct{ name, other, otherIPv6 string }{{"a", publicB, ipv6B}, {"b", publicA, ipv6A}}
	var pools [2]*loop.Loop
	var running sync.WaitGroup
	starts := make([]time.Time, *punches)
	outcomes, dice := make([][2]outcome, *punches), rand.New(rand.NewPCG(1, 0))
	for i := range outcomes {
		port, late, by := fmt.Sprint(firstPort+i), dice.IntN(2), time.Duration(dice.Int64N(int64(s.skew)))
		contacts := [2]loop.Contact{}
		for end, host := range hosts {
			if pools[end] == nil || s.oneSlot {
				pools[end] = s.pool(l, host.name, starts)
			}
			c := loop.Contact{Kind: loop.HolePunched, Addrs: []string{host.other + ":" + port}, LocalAddr: "0.0.0.0:" + port, Server: i%2 == end}
			switch {
			case s.udp:
				c.Network = "udp"
			case s.dual:
				c.Addrs, c.LocalAddr = append(c.Addrs, net.JoinHostPort(host.otherIPv6, port)), "[::]:"+port
			case s.listenTLS:
				_, err := pools[end].Listen(l.ctx, c)
				l.check(err)
			}
			contacts[end] = c
		}
		starts[i] = time.Now().Add(2 * s.skew)
		for end, pool := range pools {
			running.Go(func() {
				if end == late {
					time.Sleep(by)
				}
				ctx, cancel := context.WithTimeout(l.ctx, 30*time.Second)
				defer cancel()
				o := &outcomes[i][end]
				if o.conn, o.err = pool.Connect(ctx, port, contacts[end]); o.err == nil {
					o.err = exchange(o.conn)
				}
			})
		}
		time.Sleep(spacing)
	}
	running.Wait()
	return outcomes
}

func (s series) pool(l *lab, host string, starts []time.Time) *loop.Loop {
	cfg := loop.DefaultConfig()
	cfg.MaxConnections, cfg.MaxConnectingTotal = 5**punches, *punches
	cfg.ConnectRetries = 0 // a second try would hide a failure
	if s.oneSlot {
		cfg.MaxConnections, cfg.MaxConnectingTotal = 1, 1
	}
	if s.listenTLS {
		return l.poolWith(host, cfg, loop.WithHandshake(l.secure()))
	}
	if s.agreed {
		return l.poolWith(host, cfg, waitFor(starts))
	}
	return l.poolWith(host, cfg)
}

// waitFor is the recipe for an agreed start in docs/p2p.md.
func waitFor(starts []time.Time) loop.Option {
	return loop.WithControl(func(ctx context.Context, _, address string, _ syscall.RawConn) error {
		select {
		case <-time.After(time.Until(starts[netip.MustParseAddrPort(address).Port()-firstPort])):
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	})
}

// secure returns a TLS handshake that names each peer for its port.
func (l *lab) secure() loop.Handshake {
	public, private, err := ed25519.GenerateKey(nil)
	l.check(err)
	der, err := x509.CreateCertificate(nil, &x509.Certificate{SerialNumber: big.NewInt(1)}, &x509.Certificate{}, public, private)
	l.check(err)
	cfg := &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: private}}, InsecureSkipVerify: true}
	return func(ctx context.Context, link loop.Link) (loop.Link, error) {
		secure := tls.Client(link.Conn, cfg)
		if link.Server {
			secure = tls.Server(link.Conn, cfg)
		}
		_, link.Peer, _ = net.SplitHostPort(link.Conn.LocalAddr().String())
		link.Conn, link.Kind, link.Watch = secure, loop.HolePunched, false
		return link, secure.HandshakeContext(ctx)
	}
}

// exchange passes a word each way. It first keeps quiet for longer than a Server end
// usually waits, since data would settle that end's choice.
func exchange(c *loop.Conn) error {
	time.Sleep(4 * time.Second)
	c.SetDeadline(time.Now().Add(30 * time.Second))
	got := make([]byte, 5)
	_, err := io.WriteString(c, "hello")
	if err == nil {
		_, err = io.ReadFull(c, got)
	}
	if err == nil && string(got) != "hello" {
		err = fmt.Errorf("read %q", got)
	}
	return err
}
