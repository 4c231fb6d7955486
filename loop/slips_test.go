package loop_test

import (
	"bytes"
	"crypto/tls"
	"log/slog"
	"net"
	"strings"
	"testing"

	"github.com/berth/berth/loop"
)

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
