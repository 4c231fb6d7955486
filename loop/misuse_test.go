package loop_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"log/slog"
	"net"
	"strings"
	"testing"

	"github.com/berth/berth/loop"
)

// everyCall returns the calls that take a context, each with valid arguments.
func everyCall(r *rig, s *server) map[string]func(context.Context) error {
	adoptee := s.dial()
	return map[string]func(context.Context) error{
		"Checkout":    func(ctx context.Context) error { _, err := r.Checkout(ctx, s.addr); return err },
		"Connect":     func(ctx context.Context) error { _, err := r.Connect(ctx, "db", s.contact()); return err },
		"DialContext": func(ctx context.Context) error { _, err := r.DialContext(ctx, "tcp", s.addr); return err },
		"Adopt":       func(ctx context.Context) error { return r.Adopt(ctx, loop.Link{Conn: adoptee, Peer: "adopted"}) },
		"Stats":       func(ctx context.Context) error { _, err := r.Stats(ctx); return err },
		"PeerStats":   func(ctx context.Context) error { _, err := r.PeerStats(ctx, "other"); return err },
		"SetPeer":     func(ctx context.Context) error { return r.SetPeer(ctx, "other", loop.PeerConfig{}) },
		"RemovePeer":  func(ctx context.Context) error { return r.RemovePeer(ctx, "other") },
		"Clear":       func(ctx context.Context) error { return r.Clear(ctx, "other", loop.ClearOptions{}) },
		"Resume":      func(ctx context.Context) error { return r.Resume(ctx, "other") },
		"Reconfigure": func(ctx context.Context) error { return r.Reconfigure(ctx, capped(8)) },
		"Listen": func(ctx context.Context) error {
			_, err := r.Listen(ctx, loop.Contact{LocalAddr: "127.0.0.1:0"})
			return err
		},
	}
}

// allFail makes every call, Drain too, and checks that each fails with cause.
func allFail(r *rig, ctx context.Context, cause error) {
	r.t.Helper()
	calls := everyCall(r, echoServer(r.t))
	calls["Drain"] = r.Drain
	for name, call := range calls {
		r.t.Run(name, func(t *testing.T) { wantError(t, receive(t, aside(func() error { return call(ctx) })), cause) })
	}
}

func TestCallsBeforeRunWaitForIt(t *testing.T) {
	t.Parallel()
	s, r := echoServer(t), prepare(t, capped(8))
	raw := r.ask(s.addr)
	var results []<-chan error
	for _, call := range everyCall(r, s) {
		results = append(results, aside(func() error { return call(t.Context()) }))
	}
	// A call that gives up meanwhile shows that the others have had time to return.
	wantError(t, r.Drain(within(t, brief)), context.DeadlineExceeded)
	for _, result := range results {
		equal(t, "answers before Run", len(result), 0)
	}
	r.run(context.Background())
	r.granted(raw)
	for _, result := range results {
		check(t, receive(t, result))
	}
}

func TestCallsBeforeRunHonourTheirContextAndHaveNoEffect(t *testing.T) {
	t.Parallel()
	recordEvents(t)
	r := prepare(t, capped(8))
	allFail(r, within(t, brief), context.DeadlineExceeded)
	equal(t, "events", len(r.run(context.Background()).happened()), 0)
}

func TestCallsHonourTheirContextWhileTheInboxIsFull(t *testing.T) {
	t.Parallel()
	r := start(t, capped(8))
	resume := r.stall()
	for len(r.Requests()) < cap(r.Requests()) {
		r.Requests() <- loop.Request{}
	}
	allFail(r, within(t, brief), context.DeadlineExceeded)
	resume()
	r.use(echoServer(t).addr)
}

func TestCallsAfterRunReturnErrClosed(t *testing.T) {
	t.Parallel()
	r := start(t, capped(8))
	leases := r.hold(echoServer(t).addr, 2)
	r.stop()
	allFail(r, context.Background(), loop.ErrClosed)
	// Nothing empties the inbox now.
	for len(r.Requests()) < cap(r.Requests()) {
		r.Requests() <- loop.Request{}
	}
	allFail(r, context.Background(), loop.ErrClosed)
	check(t, receive(t, aside(func() error {
		leases[0].Release()
		return leases[1].Close()
	})))
}

func TestSecondRunFailsAndDisturbsNothing(t *testing.T) {
	t.Parallel()
	r := start(t, capped(1))
	wantText(t, r.Run(t.Context()), "already")
	r.use(echoServer(t).addr)
	r.stop()
	wantText(t, r.Run(t.Context()), "already")
}

func TestRunWithAnEndedContextAnswersWhatWasQueued(t *testing.T) {
	t.Parallel()
	s, r := echoServer(t), prepare(t, capped(1))
	reply := r.ask(s.addr)
	check(t, r.Run(within(t, 0)))
	receive(t, r.Done())
	r.refused(reply, loop.ErrClosed)
	equal(t, "accepts", s.accepts.Load(), 0)
}

func TestNewRefusesAZeroConfig(t *testing.T) {
	t.Parallel()
	_, err := loop.New(loop.Config{})
	wantText(t, err, "max_connections", "DefaultConfig")
}

func TestNilOptionsAndHooksMeanNone(t *testing.T) {
	t.Parallel()
	start(t, capped(1), nil, loop.WithResolver(nil), loop.WithHandshake(nil), loop.WithEvents(nil), loop.WithLogger(nil)).use(echoServer(t).addr)
}

func TestUnusableReplyIsCountedAndItsConnectionTakenBack(t *testing.T) {
	t.Parallel()
	closed := make(chan loop.Result, 1)
	close(closed)
	for name, reply := range map[string]chan loop.Result{"nil": nil, "closed": closed} {
		t.Run(name, func(t *testing.T) {
			r := start(t, capped(1), echoServer(t).forAll())
			held := r.checkout("db")
			// One fails, one waits, and one finds the connection idle.
			r.Requests() <- loop.Request{Peer: "db", Reply: reply, NoWait: true}
			r.Requests() <- loop.Request{Peer: "db", Reply: reply}
			held.Release()
			r.Requests() <- loop.Request{Peer: "db", Reply: reply}
			equal(t, "RepliesDropped", r.stats().RepliesDropped, 3)
			equal(t, "ID", r.use("db"), 1)
		})
	}
}

func TestBadPeerNameOrContactIsRefusedBriefly(t *testing.T) {
	t.Parallel()
	r := start(t, capped(1), echoServer(t).forAll())
	for _, name := range []string{"", strings.Repeat("x", 1<<20)} {
		_, checkoutErr := r.Checkout(t.Context(), name)
		for _, err := range []error{
			checkoutErr, r.fails(name, nil), r.SetPeer(t.Context(), name, loop.PeerConfig{}), r.RemovePeer(t.Context(), name),
			r.Clear(t.Context(), name, loop.ClearOptions{Pause: true}), r.Resume(t.Context(), name),
		} {
			wantText(t, err, "name")
			equal(t, "a short error", len(err.Error()) < 500, true)
		}
	}
	_, err := r.Connect(t.Context(), "db", loop.Contact{Addrs: []string{"127.0.0.1"}})
	wantText(t, wantFailure(t, err, nil), "port")
	equal(t, "Peers", r.stats().Peers, 0)
}

func TestErrorQuotesThePeersName(t *testing.T) {
	t.Parallel()
	if text := start(t, capped(1)).fails("a\nb\x1b[2J", nil).Error(); strings.ContainsAny(text, "\n\x1b") {
		t.Fatalf("control characters in %q", text)
	}
}

func TestNilPointerInALinkIsRefused(t *testing.T) {
	t.Parallel()
	r := start(t, capped(1), withLink(func(link *loop.Link) { link.Conn = (*tls.Conn)(nil) }))
	wantText(t, r.fails(echoServer(t).addr, nil), "Conn is nil")
	wantText(t, r.Adopt(t.Context(), loop.Link{Peer: "db", Conn: (*net.TCPConn)(nil)}), "Conn is nil")
	r.untilOpen(0)
}

func TestHandshakeThatMakesAFreshLinkIsToldSoAndNotRetried(t *testing.T) {
	t.Parallel()
	cfg := capped(1)
	cfg.ConnectRetries = 3
	r := start(t, cfg, withLink(func(link *loop.Link) { *link = loop.Link{Conn: link.Conn} }))
	wantText(t, r.fails(echoServer(t).addr, nil), "the Link that it was given")
	equal(t, "Dials", r.stats().Dials, 1)
}

func TestPasswordInAPeersNameStaysOutOfErrorsAndLogs(t *testing.T) {
	t.Parallel()
	const peer, shown = "redis://user:s3@cr/et@127.0.0.1:6379/0", "redis://user:xxxxx@127.0.0.1:6379/0"
	var logs bytes.Buffer
	r := start(t, capped(1), loop.WithLogger(slog.New(slog.NewTextHandler(&logs, &slog.HandlerOptions{Level: slog.LevelDebug}))))
	failure := r.fails(peer, nil)
	equal(t, "Peer", failure.Peer, peer)
	refused := r.SetPeer(t.Context(), peer, loop.PeerConfig{Min: -1})
	r.stop()
	for _, text := range []string{failure.Error(), refused.Error(), logs.String()} {
		if strings.Contains(text, "s3") || !strings.Contains(text, shown) {
			t.Errorf("want %s and no password in: %s", shown, text)
		}
	}
	for _, plain := range []string{"alice@node:7400", "https://host:443 via http://proxy:3128", "ssh://git@host:22"} {
		wantText(t, &loop.CheckoutError{Peer: plain}, plain)
	}
}
