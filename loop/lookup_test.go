package loop_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync/atomic"
	"testing"

	"github.com/berth/berth/loop"
)

func parseIPs(texts ...string) (ips []netip.Addr) {
	for _, text := range texts {
		ips = append(ips, netip.MustParseAddr(text))
	}
	return ips
}

// answering gives every host name the same addresses.
func answering(ips ...string) loop.Option {
	return loop.WithLookup(func(context.Context, string, string) ([]netip.Addr, error) { return parseIPs(ips...), nil })
}

func TestWithLookupIsAskedInTheContactsFamily(t *testing.T) {
	t.Parallel()
	s4, s6 := twinServers(t)
	asked := make(chan string, 1)
	r := start(t, capped(4), loop.WithLookup(func(_ context.Context, network, host string) ([]netip.Addr, error) {
		asked <- network + " " + host
		return append([]netip.Addr{{}}, parseIPs("::ffff:127.0.0.1", "::1")...), nil
	}))
	for suffix, s := range map[string]*server{"": s4, "4": s4, "6": s6} {
		c, err := r.DialContext(t.Context(), "tcp"+suffix, s.named())
		check(t, err)
		equal(t, "RemoteAddr", c.RemoteAddr().String(), s.addr)
		equal(t, "question", receive(t, asked), "ip"+suffix+" db.berth.test.")
	}
}

func TestWhatALookupsFailureCosts(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		fail  func() error
		calls int64
		text  string
	}{
		"error":        {func() error { return errors.New("try later") }, 4, "try later"},
		"panic":        {func() error { panic("oops") }, 4, "oops"},
		"Permanent":    {func() error { return loop.Permanent(errors.New("never")) }, 1, "never"},
		"unknown host": {func() error { return &net.DNSError{Err: "unknown", IsNotFound: true} }, 1, "unknown"},
		"no address":   {func() error { return nil }, 1, "no suitable address"},
	} {
		var calls atomic.Int64
		cfg := capped(2)
		cfg.MaxLookups = 1
		r := start(t, cfg, loop.WithLookup(func(context.Context, string, string) ([]netip.Addr, error) {
			calls.Add(1)
			return nil, tc.fail()
		}))
		wantText(t, r.fails("db.berth.test:80", nil), tc.text)
		equal(t, "calls after "+name, calls.Load(), tc.calls)
	}
}

func TestMaxLookupsCountsCallsThatIgnoreTheirContext(t *testing.T) {
	t.Parallel()
	cfg, g, s := capped(4), newGate(t), echoServer(t)
	cfg.MaxLookups = 2
	r := start(t, cfg, loop.WithLookup(func(context.Context, string, string) ([]netip.Addr, error) {
		g.block()
		return parseIPs("127.0.0.1"), nil
	}))
	asked := 0
	until(t, "look-ups to be abandoned", func() bool {
		asked++
		_, err := r.DialContext(within(t, brief), "tcp", fmt.Sprint("host", asked, s.named()))
		wantError(t, err, loop.ErrTimeout)
		return asked > 5 && len(g.entered) >= 2
	})
	equal(t, "calls", len(g.entered), 2)
	g.open()
	r.use(s.named())
}

func TestOnlyAnExplicitMaxLookupsRaisesTheReserve(t *testing.T) {
	inChild(t, func(string) {
		limitDescriptors(t)
		cfg := capped(214) // with its reserve of 42, exactly the limit
		prepare(t, cfg)
		cfg.MaxLookups = 14
		_, err := loop.New(cfg)
		wantText(t, err, "max_lookups", "44", "256")
		cfg.MaxConnections, cfg.MaxLookups = 238, 1
		prepare(t, cfg)
	})
}

func TestLameNamesDoNotHoldUpAHealthyOne(t *testing.T) {
	startNameServer(t, nameAnswer{ips: []string{"127.0.0.1"}})
	s, r := echoServer(t), start(t, loop.DefaultConfig())
	const lame = 150
	for i := range lame {
		r.ask(fmt.Sprint("lame", i, s.named()))
	}
	r.use(s.named())
	equal(t, "checkouts still looking up", r.stats().Waiting, lame)
}

func TestCancelledLookUpClosesItsSockets(t *testing.T) {
	inChild(t, func(string) {
		ns, r := startNameServer(t, nameAnswer{silent: true}), start(t, capped(2))
		before := openDescriptors()
		ctx, cancel := context.WithCancel(t.Context())
		dialled := aside(func() error {
			_, err := r.DialContext(ctx, "tcp", "db.berth.test.:80")
			return err
		})
		until(t, "the query", func() bool { return ns.lookups.Load() > 0 })
		cancel()
		wantError(t, receive(t, dialled), context.Canceled)
		until(t, "its sockets to close", func() bool { return openDescriptors() == before })
		equal(t, "queries", ns.lookups.Load(), 1)
	})
}

func TestOneLookUpServesEveryUserOfAName(t *testing.T) {
	ns, s := startNameServer(t, nameAnswer{ips: []string{"127.0.0.1"}}), echoServer(t)
	cfg := capped(64)
	cfg.DNSTTL, cfg.Peers = never, map[string]loop.PeerConfig{"db": {Addrs: []string{s.named()}}}
	r := start(t, cfg)
	together(t, 20, func(i int) error {
		if _, err := r.DialContext(t.Context(), "tcp", s.named()); err != nil {
			return err
		}
		_, err := r.Connect(t.Context(), fmt.Sprint("tenant", i), loop.Contact{Addrs: []string{s.named()}})
		return err
	})
	r.checkout("db")
	check(t, r.Reconfigure(t.Context(), cfg))
	r.checkout("db")
	r.checkout(echoServer(t).named())
	equal(t, "look-ups", ns.lookups.Load(), 1)
}

func TestNameThatMovedIsLookedUpAgainWhenItsAddressesFail(t *testing.T) {
	ns := startNameServer(t, nameAnswer{ips: []string{"127.0.0.1"}})
	cfg := capped(4)
	cfg.DNSTTL = never
	r := start(t, cfg)
	r.use(echoServer(t).named())
	ns.answer.Store(&nameAnswer{ips: []string{"::1"}})
	_, port, _ := net.SplitHostPort(refusingAddr(t))
	r.use(serve(t, "tcp6", "[::1]:"+port, echoAll).named())
	equal(t, "look-ups", ns.lookups.Load(), 2)

	// DialContext has one try, which an old answer must not cost it.
	ns.answer.Store(&nameAnswer{ips: []string{"127.0.0.1"}})
	_, err := r.DialContext(t.Context(), "tcp", echoServer(t).named())
	check(t, err)
}
