package main

import (
	"context"
	"database/sql"
	"net"
	"net/http"
	"net/netip"
	"strconv"
	"sync"

	"golang.org/x/net/netutil"

	"github.com/berth/berth/loop"
	"github.com/berth/berth/loop/httppool"
	"github.com/berth/berth/loop/sqlpool"
)

// pools are a contender in the service row.
type pools struct {
	addr  net.Addr
	serve func(*http.Server) error
	// hold runs f with one of a tenant's connections.
	hold  func(ctx context.Context, tenant int, f func() error) error
	post  func(ctx context.Context, host, path string) error
	close func()
}

type databases []*sql.DB

func openTenants(j job, open func(name string, c dialConnector) *sql.DB) (all databases) {
	for i := range serviceTenants {
		all = append(all, open(strconv.Itoa(i), dialConnector{dial: func() (net.Conn, error) { return net.Dial("tcp", j.addrOf(i)) }}))
	}
	return all
}

func (all databases) hold(ctx context.Context, tenant int, f func() error) error {
	conn, err := all[tenant].Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	return f()
}

func (all databases) close() {
	for _, db := range all {
		db.Close()
	}
}

// berthPools have no setting but the cap.
func berthPools(j job, _ mix) (pools, error) {
	b, err := startBerth(j.serviceSlots(), nil, loop.WithLookup(func(context.Context, string, string) ([]netip.Addr, error) {
		return []netip.Addr{netip.MustParseAddr("127.0.0.1")}, nil
	}))
	if err != nil {
		return pools{}, err
	}
	ln, err := b.ListenContext(context.Background(), "tcp", "127.0.0.1:0")
	if err != nil {
		b.stop()
		return pools{}, err
	}
	tenants := openTenants(j, func(name string, c dialConnector) *sql.DB { return sqlpool.OpenDB(b.Loop, name, c) })
	transport := httppool.NewTransport(b.Loop, httppool.WithProxy(nil))
	return pools{
		addr:  ln.Addr(),
		serve: func(s *http.Server) error { return httppool.Serve(s, ln) },
		hold:  tenants.hold,
		post:  func(ctx context.Context, host, path string) error { return post(ctx, transport, "http://"+host+path) },
		close: func() { tenants.close(); b.stop() },
	}, nil
}

// A split gives the proportions in which fixed pools divide the sockets.
type split struct{ clients, tenants, webhooks float64 }

func (s split) of(slots int) (clients, tenants, webhooks int) {
	unit := float64(slots) / (s.clients + s.tenants + s.webhooks)
	tenants, webhooks = int(s.tenants*unit), int(s.webhooks*unit)
	return slots - tenants - webhooks, tenants, webhooks
}

// fixedPools are the standard library's, each behind a semaphore. To stay within their shares they
// keep no idle connection, which costs them little on loopback. With limitsHosts, no host gets over
// a quarter of the webhooks' share.
func fixedPools(j job, s split, limitsHosts bool) (pools, error) {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return pools{}, err
	}
	clients, queries, webhooks := s.of(j.serviceSlots())
	querying, posting, perHost := make(semaphore, queries), make(semaphore, webhooks), webhooks
	if limitsHosts {
		perHost = max(webhooks/4, 1)
	}
	tenants := openTenants(j, func(_ string, c dialConnector) *sql.DB {
		db := sql.OpenDB(c)
		db.SetMaxIdleConns(0)
		return db
	})
	transport := &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, network, addr string) (net.Conn, error) {
		_, port, _ := net.SplitHostPort(addr)
		return new(net.Dialer).DialContext(ctx, network, "127.0.0.1:"+port)
	}}
	var hosts sync.Map
	return pools{
		addr: ln.Addr(),
		serve: func(s *http.Server) error {
			s.SetKeepAlivesEnabled(false) // or the first clients would keep their slots for ever
			return s.Serve(netutil.LimitListener(ln, clients))
		},
		hold: func(ctx context.Context, tenant int, f func() error) error {
			return querying.do(ctx, func() error { return tenants.hold(ctx, tenant, f) })
		},
		post: func(ctx context.Context, host, path string) error {
			own, _ := hosts.LoadOrStore(host, make(semaphore, perHost))
			return own.(semaphore).do(ctx, func() error {
				return posting.do(ctx, func() error { return post(ctx, transport, "http://"+host+path) })
			})
		},
		close: tenants.close,
	}, nil
}

func (s semaphore) do(ctx context.Context, f func() error) error {
	if err := s.acquire(ctx); err != nil {
		return err
	}
	defer s.release()
	return f()
}
