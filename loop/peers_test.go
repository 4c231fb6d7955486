package loop_test

import (
	"net"
	"syscall"
	"testing"

	"github.com/berth/berth/loop"
)

func (r *rig) set(peer string, pc loop.PeerConfig) {
	r.t.Helper()
	check(r.t, r.SetPeer(r.t.Context(), peer, pc))
}

func (r *rig) clear(peer string, o loop.ClearOptions) {
	r.t.Helper()
	check(r.t, r.Clear(r.t.Context(), peer, o))
}

func (r *rig) untilIdle(n int) {
	r.t.Helper()
	until(r.t, "the warm-up", func() bool { return r.stats().Idle == n })
}

func TestPeersOwnAddressesReplaceTheResolver(t *testing.T) {
	t.Parallel()
	tcp, unix, cfg := echoServer(t), serve(t, "unix", socketPath(t), echoAll), capped(4)
	cfg.Peers = map[string]loop.PeerConfig{"tcp": {Addrs: []string{tcp.addr}}}
	r := start(t, cfg, echoServer(t).forAll())
	r.set("unix", loop.PeerConfig{Addrs: []string{unix.addr}})
	r.set("contact", loop.PeerConfig{Contact: new(tcp.contact())})
	for peer, s := range map[string]*server{"tcp": tcp, "unix": unix, "contact": tcp} {
		equal(t, "RemoteAddr", r.checkout(peer).RemoteAddr().String(), s.addr)
	}
}

func TestNewAddressesRetireThePeersConnectionsAndTheSameOnesDoNot(t *testing.T) {
	t.Parallel()
	recordEvents(t)
	old, moved, r := echoServer(t), echoServer(t), start(t, capped(4))
	r.set("db", loop.PeerConfig{Addrs: []string{old.addr}})
	held, idle := r.checkout("db"), r.use("db")
	r.set("db", loop.PeerConfig{Addrs: []string{old.addr}, Max: 3})
	equal(t, "ID", r.use("db"), idle)

	r.set("db", loop.PeerConfig{Addrs: []string{moved.addr}})
	r.closes(idle, loop.ReasonCleared)
	check(t, echo(held))
	held.Release()
	r.closes(held.ID(), loop.ReasonCleared)
	equal(t, "RemoteAddr", r.checkout("db").RemoteAddr().String(), moved.addr)
}

func TestNewAddressesRescueAWaiterFromAHangingDial(t *testing.T) {
	t.Parallel()
	cfg := capped(1)
	cfg.ConnectTimeout = never
	r := start(t, cfg)
	r.set("db", loop.PeerConfig{Addrs: []string{silentAddr(t)}})
	waiter := r.ask("db")
	r.set("db", loop.PeerConfig{Addrs: []string{echoServer(t).addr}})
	check(t, echo(r.granted(waiter)))
}

func TestInvalidPeerSettingsChangeNothing(t *testing.T) {
	t.Parallel()
	r := start(t, capped(2), echoServer(t).forAll())
	wantText(t, r.SetPeer(t.Context(), "db", loop.PeerConfig{Min: 3, Max: 2, Paused: true}), `"db"`, "min")
	wantText(t, r.SetPeer(t.Context(), "db", loop.PeerConfig{Addrs: []string{"127.0.0.1"}, Paused: true}), `"db"`, "port")
	r.use("db")
}

func TestMinimumIsWarmedInParallelAndKeptUp(t *testing.T) {
	t.Parallel()
	s, slow := echoServer(t), newGate(t)
	r := start(t, capped(10), s.forAll(), loop.WithHandshake(slow.handshake))
	r.set("db", loop.PeerConfig{Min: 5})
	receive(t, slow.entered)
	receive(t, slow.entered)
	equal(t, "Connecting", r.stats().Connecting, 2)
	slow.open()
	r.untilIdle(5)
	// Leased connections count towards it.
	leases := r.hold("db", 5)
	equal(t, "Dials", r.stats().Dials, 5)
	leases[0].Close()
	r.untilIdle(1)
	equal(t, "Dials", r.stats().Dials, 6)
}

func TestMinimumsBeyondTheCapCauseNoChurnAndACheckoutWins(t *testing.T) {
	t.Parallel()
	cfg := capped(4)
	cfg.Peers = map[string]loop.PeerConfig{"a": {Min: 3}, "b": {Min: 3}}
	r := start(t, cfg, echoServer(t).forAll())
	r.untilIdle(4)
	equal(t, "Dials", r.stats().Dials, 4)
	id := r.use("real")
	// Churn would show within a deadline's time.
	r.set("real", loop.PeerConfig{Max: 1})
	held := r.checkout("real")
	r.timesOut("real", loop.StagePeerLimit)
	equal(t, "ID", held.ID(), id)
	stats := r.stats()
	equal(t, "Dials", stats.Dials, 5)
	equal(t, "EvictedDirect", stats.EvictedDirect, 1)
}

func TestLoweredPeerLimitClosesIdleConnectionsAndARaisedOneServesWaiters(t *testing.T) {
	t.Parallel()
	recordEvents(t)
	r := start(t, capped(8), echoServer(t).forAll())
	held, idle := r.checkout("db"), r.use("db")
	r.set("db", loop.PeerConfig{Max: 1})
	r.closes(idle, loop.ReasonOverLimit)
	waiter := r.ask("db")
	r.untilWaiting(loop.StagePeerLimit, 1)
	r.set("db", loop.PeerConfig{Max: 2})
	r.granted(waiter)
	check(t, echo(held))
}

func TestRemovedPeerIsForgotten(t *testing.T) {
	t.Parallel()
	r := start(t, capped(4))
	r.set("db", loop.PeerConfig{Addrs: []string{echoServer(t).addr}, Min: 2})
	r.untilIdle(2)
	held := r.checkout("db")
	check(t, r.RemovePeer(t.Context(), "db"))
	equal(t, "the peer", r.peer("db"), loop.PeerStats{Open: 1, Leased: 1})
	check(t, echo(held))
	held.Release()
	stats := r.stats()
	equal(t, "Open", stats.Open, 0)
	equal(t, "Peers", stats.Peers, 0)
	wantText(t, r.fails("db", nil), "no contact")
	check(t, r.RemovePeer(t.Context(), "never seen"))
}

func TestClearClosesIdleConnectionsNowAndLeasedOnesOnRelease(t *testing.T) {
	t.Parallel()
	recordEvents(t)
	r := start(t, capped(4), echoServer(t).forAll())
	held, idle, other := r.checkout("db"), r.use("db"), r.use("other")
	r.clear("db", loop.ClearOptions{})
	r.closes(idle, loop.ReasonCleared)
	check(t, echo(held))
	fresh := r.use("db")
	held.Release()
	r.closes(held.ID(), loop.ReasonCleared)
	equal(t, "the connection made after Clear", r.use("db"), fresh)
	equal(t, "the other peer's", r.use("other"), other)
}

func TestConnectionBegunBeforeClearIsNotHandedOut(t *testing.T) {
	t.Parallel()
	recordEvents(t)
	slow := newGate(t)
	r := start(t, capped(4), echoServer(t).forAll(), loop.WithHandshake(slow.handshake))
	waiter := r.ask("db")
	receive(t, slow.entered)
	r.clear("db", loop.ClearOptions{})
	slow.open()
	equal(t, "ID", r.granted(waiter).ID(), 2)
	r.closes(1, loop.ReasonCleared)
}

func TestClearWithInterruptEndsARunningRead(t *testing.T) {
	t.Parallel()
	recordEvents(t)
	r := start(t, capped(4), echoServer(t).forAll())
	held := r.checkout("db")
	reading := aside(func() error { _, err := held.Read(make([]byte, 1)); return err })
	r.clear("db", loop.ClearOptions{Interrupt: true})
	wantError(t, receive(t, reading), net.ErrClosed)
	r.closes(1, loop.ReasonInterrupted)
	r.untilOpen(0)
	held.Release()
	equal(t, "ID", r.use("db"), 2)
}

func TestPausedPeerFailsCheckoutsAndIsNotWarmedUntilResumed(t *testing.T) {
	t.Parallel()
	r := start(t, capped(4), echoServer(t).forAll())
	r.set("db", loop.PeerConfig{Min: 1, Max: 1})
	held, waiter := r.checkout("db"), r.ask("db")
	r.clear("db", loop.ClearOptions{Pause: true})
	r.refused(waiter, loop.ErrPaused)
	r.fails("db", loop.ErrPaused)
	held.Release()
	if s := r.peer("db"); !s.Paused || s.Open != 0 {
		t.Fatalf("the paused peer is %+v", s)
	}
	check(t, r.Resume(t.Context(), "db"))
	r.untilIdle(1)
	equal(t, "ID", r.use("db"), 2)
}

func TestPauseOnFailurePausesAPeerWhoseTriesRanOut(t *testing.T) {
	t.Parallel()
	r, addr := start(t, capped(2)), refusingAddr(t)
	r.set(addr, loop.PeerConfig{PauseOnFailure: true})
	r.fails(addr, syscall.ECONNREFUSED)
	serve(t, "tcp", addr, echoAll)
	wantError(t, r.fails(addr, loop.ErrPaused), syscall.ECONNREFUSED)
	check(t, r.Resume(t.Context(), addr))
	r.use(addr)
}
