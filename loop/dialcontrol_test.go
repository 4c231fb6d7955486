package loop_test

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/berth/berth/loop"
)

var errForbidden = errors.New("forbidden")

// forbid refuses the given addresses, and counts how often.
func forbid(refusals *atomic.Int32, addrs ...string) loop.Option {
	return loop.WithControl(func(_ context.Context, _, addr string, _ syscall.RawConn) error {
		if !slices.Contains(addrs, addr) {
			return nil
		}
		refusals.Add(1)
		return errForbidden
	})
}

func TestControlSeesEachKindOfSocketBeforeItConnects(t *testing.T) {
	t.Parallel()
	seen := make(chan string, 1)
	var kept syscall.RawConn
	r := start(t, capped(1), loop.WithControl(func(_ context.Context, network, addr string, raw syscall.RawConn) error {
		kept = raw
		return raw.Control(func(fd uintptr) {
			if _, err := syscall.Getpeername(int(fd)); err == nil {
				network = "connected"
			}
			seen <- network + " " + addr
		})
	}))
	tcp, tcp6, unix := echoServer(t), serve(t, "tcp6", "[::1]:0", echoAll), serve(t, "unix", socketPath(t), echoAll)
	udp, err := net.ListenPacket("udp4", "127.0.0.1:0")
	check(t, err)
	defer udp.Close()
	for network, contact := range map[string]loop.Contact{
		"tcp4": tcp.contact(), "tcp6": tcp6.contact(), "unix": unix.contact(),
		"udp4": {Network: "udp", Addrs: []string{udp.LocalAddr().String()}},
	} {
		r.connectBy(network, contact).Close()
		equal(t, "what the hook saw", receive(t, seen), network+" "+contact.Addrs[0])
	}
	_, port, _ := net.SplitHostPort(tcp.addr)
	c, err := r.DialContext(t.Context(), "tcp4", "localhost:"+port)
	check(t, err)
	equal(t, "what the hook saw", receive(t, seen), "tcp4 "+tcp.addr)
	wantError(t, kept.Control(func(uintptr) { t.Error("the hook still has the socket") }), net.ErrClosed)
	check(t, echo(c))
}

func TestRefusedAddressIsNeitherReachedNorRetried(t *testing.T) {
	t.Parallel()
	var refusals atomic.Int32
	private, public := echoServer(t), echoServer(t)
	r := start(t, capped(1), forbid(&refusals, private.addr))
	r.fails(private.addr, errForbidden)
	equal(t, "refusals", refusals.Load(), 1)
	_, err := r.DialContext(t.Context(), "tcp", private.addr)
	wantError(t, err, errForbidden)
	r.refused(r.send(loop.Request{Peer: "a", Contact: &loop.Contact{Addrs: []string{private.addr, refusingAddr(t)}}}), syscall.ECONNREFUSED)
	equal(t, "refusals", refusals.Load(), 3)
	check(t, echo(r.connectBy("b", loop.Contact{Addrs: []string{private.addr, public.addr}})))
	check(t, echo(private.dial()))
	equal(t, "connections that the private server got", private.accepts.Load(), 1)
}

func TestPanicInControlRefusesTheAddress(t *testing.T) {
	t.Parallel()
	r := start(t, capped(1), loop.WithControl(func(_ context.Context, _, _ string, raw syscall.RawConn) error {
		return raw.Control(func(uintptr) { panic("bad option") })
	}))
	wantText(t, r.fails(echoServer(t).addr, nil), "panic in WithControl: bad option")
	r.untilOpen(0)
}

func TestControlGuardsWhatDialReturns(t *testing.T) {
	t.Parallel()
	var refusals atomic.Int32
	s, closed := echoServer(t), newJournal()
	r := start(t, capped(1), forbid(&refusals, s.addr))
	for _, conn := range []net.Conn{s.dial(), struct{ net.Conn }{s.dial()}, relabelled{s.dial()}} {
		contact := dialling(loop.Link{Conn: conn, Session: closed.session()})
		contact.Handshake = func(_ context.Context, link loop.Link) (loop.Link, error) {
			t.Error("the handshake ran")
			return link, nil
		}
		r.refused(r.send(loop.Request{Peer: "db", Contact: &contact}), errForbidden)
		closed.want(t, "session")
	}
	s.untilEnded(3)
	equal(t, "refusals", refusals.Load(), 3)
	pipe, _ := net.Pipe()
	r.connectBy("pipe", dialling(loop.Link{Conn: pipe}))
}

func TestPunchSkipsARefusedAddressAndFailsWithoutAnother(t *testing.T) {
	var refusals atomic.Int32
	private := echoServer(t)
	a, b := p2pEnds(t, capped(8), forbid(&refusals, private.addr))
	first := a.punch(b, private.addr)
	until(t, "a refusal", func() bool { return refusals.Load() > 0 })
	far, near := b.granted(b.punch(a)), a.granted(first)
	p2pWantJoined(t, near, far)
	equal(t, "refusals", refusals.Load(), 1)

	only := loop.Contact{Kind: loop.HolePunched, LocalAddr: a.addr, Addrs: []string{private.addr}}
	a.refused(a.send(loop.Request{Peer: "private", Contact: &only}), errForbidden)
	equal(t, "connections that the private server got", private.accepts.Load(), 0)
}

// stuckControl blocks on the socket to addr, inside RawConn.Control or before it.
// It sends what Control returned.
func stuckControl(g *gate, addr string, inside bool, returned chan<- error) loop.Option {
	return loop.WithControl(func(_ context.Context, _, dialled string, raw syscall.RawConn) error {
		if dialled == addr && inside {
			returned <- raw.Control(func(uintptr) { g.block() })
		} else if dialled == addr {
			g.block()
			returned <- raw.Control(func(uintptr) {})
		}
		return nil
	})
}

func TestStuckControlLosesItsSocketToAFasterAddress(t *testing.T) {
	t.Parallel()
	g, slow, fast, returned := newGate(t), echoServer(t), echoServer(t), make(chan error, 1)
	r := start(t, capped(2), stuckControl(g, slow.addr, false, returned))
	check(t, echo(r.connectBy("db", loop.Contact{Addrs: []string{slow.addr, fast.addr}})))
	g.open()
	wantError(t, receive(t, returned), net.ErrClosed)
	equal(t, "open", r.stats().Open, 1)
}

func TestSocketKeepsItsSlotWhileControlIsUsingIt(t *testing.T) {
	t.Parallel()
	for _, interrupt := range []bool{false, true} {
		g, slow, fast, returned := newGate(t), echoServer(t), echoServer(t), make(chan error, 1)
		r := start(t, capped(2), stuckControl(g, slow.addr, true, returned))
		reply := r.send(loop.Request{Peer: "db", Contact: &loop.Contact{Addrs: []string{slow.addr, fast.addr}}})
		receive(t, fast.accepted)
		r.stillWaiting(reply)
		if interrupt {
			check(t, r.Clear(t.Context(), "db", loop.ClearOptions{Pause: true, Interrupt: true}))
			fast.untilEnded(1)
		}
		equal(t, "open", r.stats().Open, 2)
		g.open()
		if interrupt {
			r.untilOpen(0)
		} else {
			check(t, echo(r.granted(reply)))
			equal(t, "open", r.stats().Open, 1)
		}
	}
}

// A relabelled connection hides its descriptor, and has a type of address of its own.
type relabelled struct{ net.Conn }

func (c relabelled) RemoteAddr() net.Addr { return struct{ net.Addr }{c.Conn.RemoteAddr()} }

func TestRefusalOfACachedAddressIsNotRetried(t *testing.T) {
	t.Parallel()
	var refusals atomic.Int32
	private, public := echoServer(t), echoServer(t)
	r := start(t, capped(1), forbid(&refusals, private.addr), loop.WithLookup(func(context.Context, string, string) ([]netip.Addr, error) {
		return []netip.Addr{netip.MustParseAddr("127.0.0.1")}, nil
	}))
	r.use(public.named())
	_, err := r.DialContext(t.Context(), "tcp", private.named())
	wantError(t, err, errForbidden)
	equal(t, "refusals", refusals.Load(), 1)
}

func TestLingerSetByControlCannotBlockTheReactor(t *testing.T) {
	t.Parallel()
	r := start(t, capped(1), loop.WithControl(func(_ context.Context, _, _ string, raw syscall.RawConn) error {
		return raw.Control(func(fd uintptr) {
			syscall.SetsockoptLinger(int(fd), syscall.SOL_SOCKET, syscall.SO_LINGER, &syscall.Linger{Onoff: 1, Linger: 30})
		})
	}))
	wiring{}.join(r, "slow")
	c := r.checkout("slow")
	writeBulk(t, c)
	c.Close()
	check(t, echo(r.granted(r.ask(echoServer(t).addr))))
}

func TestStuckControlLosesTheLinkThatDialReturned(t *testing.T) {
	t.Parallel()
	s, g, closed := echoServer(t), newGate(t), newJournal()
	r := start(t, capped(1), loop.WithControl(func(context.Context, string, string, syscall.RawConn) error { g.block(); return nil }))
	r.send(loop.Request{Peer: "db", Contact: new(dialling(loop.Link{Conn: closed.conn(s.dial()), Session: closed.session()}))})
	receive(t, g.entered)
	check(t, r.Clear(t.Context(), "db", loop.ClearOptions{Pause: true, Interrupt: true}))
	closed.want(t, "session", "conn")
	equal(t, "slots in use", r.stats().Open, 1)
	g.open()
	r.untilOpen(0)
}

func TestSocketThatControlKeepsUsingHoldsItsSlotInARace(t *testing.T) {
	t.Parallel()
	silent, kept, g := silentAddr(t), refusingAddr(t), newGate(t)
	returning := make(chan context.Context, 1)
	r := start(t, capped(2), loop.WithControl(func(ctx context.Context, _, addr string, raw syscall.RawConn) error {
		if addr != kept {
			return nil
		}
		inside := make(chan struct{})
		go raw.Control(func(uintptr) { close(inside); g.block() })
		<-inside
		returning <- ctx
		return errors.New("gave up")
	}))
	r.send(loop.Request{Peer: "db", Contact: &loop.Contact{Addrs: []string{silent, kept}}})
	receive(t, receive(t, returning).Done())
	equal(t, "slots in use", r.stats().Open, 2)
	g.open()
	r.untilOpen(1)
}

func TestEverySocketThatControlKeepsUsingHoldsASlot(t *testing.T) {
	t.Parallel()
	first, second, g := refusingAddr(t), silentAddr(t), newGate(t)
	returns := map[string]*gate{first: newGate(t), second: newGate(t)}
	using := make(chan context.Context, 2)
	r := start(t, capped(2), loop.WithControl(func(ctx context.Context, _, addr string, raw syscall.RawConn) error {
		inside := make(chan struct{})
		go raw.Control(func(uintptr) { close(inside); g.block() })
		<-inside
		using <- ctx
		returns[addr].block()
		return errors.New("gave up")
	}))
	reply := r.send(loop.Request{Peer: "db", Contact: &loop.Contact{Addrs: []string{first, second}}})
	firstHook, secondHook := receive(t, using), receive(t, using)
	returns[first].open()
	receive(t, firstHook.Done())
	returns[second].open()
	receive(t, secondHook.Done())
	equal(t, "slots in use", r.stats().Open, 2)
	g.open()
	wantText(t, r.refused(reply, nil), "gave up")
	r.untilOpen(0)
}
