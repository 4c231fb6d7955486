package loop_test

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"testing"
	"time"

	"github.com/berth/berth/loop"
)

// tlsEchoServer also returns the settings of a client that trusts it.
func tlsEchoServer(t *testing.T) (*server, *tls.Config) {
	public, private, err := ed25519.GenerateKey(nil)
	check(t, err)
	template := &x509.Certificate{DNSNames: []string{"localhost"}, NotAfter: time.Now().Add(never)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	check(t, err)
	leaf, err := x509.ParseCertificate(der)
	check(t, err)
	client := &tls.Config{ServerName: "localhost", RootCAs: x509.NewCertPool(), ClientSessionCache: tls.NewLRUClientSessionCache(1)}
	client.RootCAs.AddCert(leaf)
	own := &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: private}}}
	return serve(t, "tcp", "127.0.0.1:0", func(c net.Conn) { echoAll(tls.Server(c, own)) }), client
}

func withTLS(cfg *tls.Config) loop.Option {
	return loop.WithHandshake(func(ctx context.Context, link loop.Link) (loop.Link, error) {
		conn := tls.Client(link.Conn, cfg)
		link.Conn = conn
		return link, conn.HandshakeContext(ctx)
	})
}

func TestTLSConnectionIsReusedAndReaped(t *testing.T) {
	t.Parallel()
	recordEvents(t)
	s, client := tlsEchoServer(t)
	r := start(t, capped(1), withTLS(client))
	// This leaves the session ticket unread.
	r.checkout(s.addr).Release()
	equal(t, "ID", r.use(s.addr), 1)
	receive(t, s.accepted).Close()
	r.closes(1, loop.ReasonHungUp)
	equal(t, "ID", r.use(s.addr), 2)
}

func TestTLSConnectionThatWasHalfClosedIsNotReused(t *testing.T) {
	t.Parallel()
	s, client := tlsEchoServer(t)
	r := start(t, capped(1), withTLS(client))
	c := r.checkout(s.addr)
	check(t, c.CloseWrite())
	s.untilEnded(1)
	c.Release()
	r.untilOpen(0)
}

func TestBadCertificateReachesTheCaller(t *testing.T) {
	t.Parallel()
	s, client := tlsEchoServer(t)
	client.ServerName = "other.test"
	r := start(t, capped(1), withTLS(client))
	if failure := r.fails(s.addr, nil); !errors.As(failure, new(x509.HostnameError)) {
		t.Fatalf("got %v, want an x509.HostnameError", failure)
	}
	r.untilOpen(0)
	s.untilEnded(4)
}

func TestAdoptedTLSConnectionIsReaped(t *testing.T) {
	t.Parallel()
	recordEvents(t)
	s, client := tlsEchoServer(t)
	r := start(t, capped(1))
	check(t, r.Adopt(t.Context(), loop.Link{Conn: tls.Client(s.dial(), client), Peer: "db"}))
	r.use("db")
	receive(t, s.accepted).Close()
	r.closes(1, loop.ReasonHungUp)
	r.untilOpen(0)
}
