//go:build natlab && linux

package natlab

import (
	"errors"
	"fmt"
	"io"
	"os"
	"testing"
	"time"

	"github.com/berth/berth/loop"
)

// punch joins a loop on a to one on b. Both routers keep ports, so the addresses are known.
func (l *lab) punch(poolA, poolB *loop.Loop, network string, port int) (a, b *loop.Conn) {
	end := func(pool *loop.Loop, remote string) (*loop.Conn, error) {
		return pool.Connect(l.ctx, "other", loop.Contact{
			Kind: loop.HolePunched, Network: network, Server: remote == publicA,
			Addrs: []string{fmt.Sprint(remote, ":", port)}, LocalAddr: fmt.Sprint("0.0.0.0:", port),
		})
	}
	punched := make(chan error, 1)
	go func() {
		var err error
		b, err = end(poolB, publicA)
		punched <- err
	}()
	a, err := end(poolA, publicB)
	l.check(errors.Join(err, <-punched))
	return a, b
}

func carry(from, to *loop.Conn, wait time.Duration) error {
	if _, err := io.WriteString(from, "hello"); err != nil {
		return err
	}
	got := make([]byte, 16)
	to.SetReadDeadline(time.Now().Add(wait))
	n, err := to.Read(got)
	if err == nil && string(got[:n]) != "hello" {
		err = fmt.Errorf("read %q", got[:n])
	}
	return err
}

func TestKeepAliveHoldsAPunchedUDPMappingOpen(t *testing.T) {
	const mappingSeconds = 4
	l := newLab(t, drop, drop)
	for _, router := range []string{"ra", "rb"} {
		l.sysctl(router, "net/netfilter/nf_conntrack_udp_timeout", fmt.Sprint(mappingSeconds))
		l.sysctl(router, "net/netfilter/nf_conntrack_udp_timeout_stream", fmt.Sprint(mappingSeconds))
	}
	keptA, keptB := l.punch(l.pool("a", time.Second), l.pool("b", time.Second), "udp", 7501)
	leftA, leftB := l.punch(l.pool("a", 0), l.pool("b", 0), "udp", 7502)
	for _, way := range [][2]*loop.Conn{{keptA, keptB}, {keptB, keptA}, {leftA, leftB}, {leftB, leftA}} {
		l.check(carry(way[0], way[1], patience))
	}

	time.Sleep(2 * mappingSeconds * time.Second) // the silence under test
	if err := carry(keptA, keptB, 10*time.Second); err != nil {
		t.Errorf("with keep_alive: %v", err)
	}
	if err := carry(leftA, leftB, time.Second); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("without keep_alive the mapping should have expired, but got %v", err)
	}
}

func TestKeepAliveReapsIdleConnectionsAfterAPartition(t *testing.T) {
	const conns = 20
	l := newLab(t, drop, drop)
	server := l.listen("rv", publicRV+":0").Addr().String()
	events := make(chan loop.Event, 1024)
	probing, silent := l.pool("a", time.Second, loop.WithEvents(events)), l.pool("a", 0)
	for i := range conns {
		for _, pool := range []*loop.Loop{probing, silent} {
			c, err := pool.Connect(l.ctx, fmt.Sprint("peer", i), loop.Contact{Addrs: []string{server}})
			l.check(err)
			c.Release()
		}
	}
	time.Sleep(5 * time.Second) // longer than three unanswered probes take
	l.wantOpen("before the partition", probing, conns)

	l.nft("ra", "table ip cut { chain passing { type filter hook forward priority filter; policy drop; }; }")
	for reaped := 0; reaped < conns; {
		select {
		case e := <-events:
			if e.Type != loop.EventConnClosed {
				continue
			}
			if reaped++; e.Reason != loop.ReasonHungUp {
				t.Errorf("%s closed as %v", e.Peer, e.Reason)
			}
		case <-l.ctx.Done():
			t.Fatalf("%d of %d were reaped", reaped, conns)
		}
	}
	l.wantOpen("with keep_alive", probing, 0)
	l.wantOpen("without keep_alive", silent, conns)

	l.nft("ra", "delete table ip cut")
	c, err := probing.Connect(l.ctx, "peer0", loop.Contact{Addrs: []string{server}})
	l.check(err)
	c.Release()
}

func (l *lab) wantOpen(when string, pool *loop.Loop, want int) {
	l.t.Helper()
	stats, err := pool.Stats(l.ctx)
	l.check(err)
	if stats.Open != want {
		l.t.Errorf("%s: %d connections are open, want %d", when, stats.Open, want)
	}
}
