//go:build natlab && linux

package natlab

import (
	"context"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/berth/berth/bench/internal/wan"
	"github.com/berth/berth/loop"
)

func TestAPublicNodeIsDialledDirectly(t *testing.T) {
	node := newLab(t, drop, drop).rendezvous()
	node("a").tell(node("rv"), "direct", "hello")
}

// callTwenty has each of twenty nodes on a call its own partner on b, all at once.
func callTwenty(l *lab, way string) {
	node := l.rendezvous()
	var callers, callees []*process
	for i := range 20 {
		// On a closed node only the punch itself listens.
		closed := fmt.Sprint("-closed=", i%2 == 0)
		callers, callees = append(callers, node("a", closed)), append(callees, node("b", closed))
	}
	for i, caller := range callers {
		caller.say(callees[i].name, "ping")
	}
	for i, caller := range callers {
		caller.sent(callees[i].name, way)
		callees[i].expect(caller.name + ` says "ping"`)
		callees[i].tell(caller, way, "pong")
	}
}

var distant = wan.Conditions{Delay: 100 * time.Millisecond, Jitter: 0.2}

func TestTwentyPunchesThroughDroppingNATs(t *testing.T) {
	callTwenty(newDistantLab(t, drop, drop, distant), "punched")
}

func TestTwentyPunchesWhenOneNATAnswersWithResets(t *testing.T) {
	callTwenty(newLab(t, reject, drop), "punched")
}

// The caller is behind the cone: the other way round, a direct dial would do.
func TestTwentyPunchesFromAConeToASymmetricNAT(t *testing.T) {
	callTwenty(newDistantLab(t, cone, random, distant), "punched")
}

func TestTwoSymmetricNATsTalkThroughTheRelay(t *testing.T) {
	callTwenty(newDistantLab(t, random, random, distant), "relayed")
}

func TestAPunchToASymmetricNATSaysWhyItFailed(t *testing.T) {
	l := newLab(t, drop, random)
	cfg := loop.DefaultConfig()
	cfg.ConnectTimeout, cfg.ConnectRetries = 3*time.Second, 0
	failures := make(chan error, 2)
	for host, other := range map[string]string{"a": publicB, "b": publicA} {
		pool := l.poolWith(host, cfg)
		go func() {
			_, err := pool.Connect(l.ctx, "other", loop.Contact{
				Kind: loop.HolePunched, Addrs: []string{other + ":7000"}, LocalAddr: "0.0.0.0:7000", Server: host == "a",
			})
			failures <- err
		}()
	}
	for range 2 {
		if text := fmt.Sprint(<-failures); !strings.Contains(text, "hole punch failed") || !strings.Contains(text, "symmetric NATs") {
			t.Errorf("the failure does not explain itself: %s", text)
		}
	}
}

func TestAnEvictedPeerIsPunchedAgainOnTheSamePorts(t *testing.T) {
	node := newLab(t, drop, drop).rendezvous()
	alice, bob, carol := node("a", "-max", "2", "-patience", "3s"), node("b"), node("b")
	seen := map[string]bool{}
	for _, to := range []*process{bob, carol, bob, carol} {
		line := alice.tell(to, "punched", "your turn")
		if seen[line] {
			t.Fatalf("not evicted: %s", line)
		}
		seen[line] = true
	}
}

func TestAPunchedConnectionOutlivesAThousandDirectPeers(t *testing.T) {
	l := newLab(t, drop, drop)
	cfg := loop.DefaultConfig()
	cfg.MaxConnections = 8
	alice, bob := l.poolWith("a", cfg), l.poolWith("b", cfg)
	near, far := l.punch(alice, bob, "tcp", 7000)
	near.Release()

	server := l.listen("rv", publicRV+":0").Addr().String()
	for i := range 1000 {
		c, err := alice.Connect(l.ctx, fmt.Sprint("peer", i), loop.Contact{Addrs: []string{server}})
		l.check(err)
		c.Release()
	}
	near, err := alice.Checkout(l.ctx, "other")
	l.check(err)
	l.check(carry(near, far, patience))
}

// listen's listener closes when the test runs out of time.
func (l *lab) listen(host, addr string) (ln net.Listener) {
	l.check(<-l.inside(host, func() (err error) {
		ln, err = net.Listen("tcp", addr)
		return err
	}))
	context.AfterFunc(l.ctx, func() { ln.Close() })
	return ln
}
