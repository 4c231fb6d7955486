package loop_test

import (
	"syscall"
	"testing"
	"time"

	"github.com/berth/berth/loop"
)

func (r *rig) connect(addrs ...string) (*loop.Conn, error) {
	return r.Connect(within(r.t, patience), "db", loop.Contact{Addrs: addrs})
}

func TestFirstAddressThatAcceptsIsUsedWithinOneTry(t *testing.T) {
	t.Parallel()
	s, spare, r := echoServer(t), echoServer(t), start(t, capped(1))
	c, err := r.connect(refusingAddr(t), s.addr, spare.addr)
	check(t, err)
	check(t, echo(c))
	equal(t, "RemoteAddr", c.RemoteAddr().String(), s.addr)
	equal(t, "DialFailures", r.stats().DialFailures, 0)
	equal(t, "accepts at the last address", spare.accepts.Load(), 0)
}

func TestSilentAddressIsRacedAfterItsHeadStart(t *testing.T) {
	t.Parallel()
	recordEvents(t)
	cfg := capped(4)
	cfg.ConnectTimeout = never
	r := start(t, cfg)
	c, err := r.connect(silentAddr(t), echoServer(t).addr)
	check(t, err)
	check(t, echo(c))
	if took := r.next(loop.EventConnReady).Duration; took < 250*time.Millisecond {
		t.Errorf("the second address won after %v", took)
	}
	stats := r.stats()
	equal(t, "PeakOpen", stats.PeakOpen, 2)
	equal(t, "Open", stats.Open, 1)
}

func TestAddressesTakeTurnsWhenEverySlotIsLeased(t *testing.T) {
	t.Parallel()
	cfg := capped(2)
	cfg.ConnectTimeout, cfg.ConnectRetries = 2*time.Second, 0
	s, r := echoServer(t), start(t, cfg)
	held, err := r.Checkout(t.Context(), s.addr)
	check(t, err)
	c, err := r.connect(silentAddr(t), s.addr)
	check(t, err)
	check(t, echo(c))
	equal(t, "PeakOpen", r.stats().PeakOpen, 2)
	check(t, echo(held))
}

func TestAddressesRaceInAPoolFullOfIdleConnections(t *testing.T) {
	t.Parallel()
	cfg := capped(2)
	cfg.ConnectTimeout = never
	r := start(t, cfg)
	r.use(echoServer(t).addr)
	r.use(echoServer(t).addr)
	c, err := r.connect(silentAddr(t), echoServer(t).addr)
	check(t, err)
	check(t, echo(c))
	equal(t, "PeakOpen", r.stats().PeakOpen, 2)
}

func TestErrorNamesThePreferredAddressWhenAllFail(t *testing.T) {
	t.Parallel()
	preferred := refusingAddr(t)
	_, err := start(t, capped(2)).connect(preferred, refusingAddr(t))
	wantText(t, wantFailure(t, err, syscall.ECONNREFUSED), preferred)
}
