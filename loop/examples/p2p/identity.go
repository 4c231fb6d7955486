package main

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"regexp"

	"github.com/berth/berth/loop"
)

// An identity is a key. Its name is the key's hash, so no authority has to vouch for it.
type identity struct {
	name string
	tls  *tls.Config
}

var isName = regexp.MustCompile(`^[0-9a-f]{32}$`).MatchString

func nameOf(cert *x509.Certificate) string {
	hash := sha256.Sum256(cert.RawSubjectPublicKeyInfo)
	return fmt.Sprintf("%x", hash[:16])
}

// loadIdentity makes the key file if there is none. With no path, the key is not kept.
func loadIdentity(path string) (id identity, err error) {
	seed := make([]byte, ed25519.SeedSize)
	rand.Read(seed)
	if path != "" {
		if _, err = os.Stat(path); errors.Is(err, fs.ErrNotExist) {
			err = os.WriteFile(path, seed, 0o600)
		} else {
			seed, err = os.ReadFile(path)
		}
	}
	if err != nil {
		return id, err
	}
	if len(seed) != ed25519.SeedSize {
		return id, fmt.Errorf("%s is not a key: it has %d bytes, not %d", path, len(seed), ed25519.SeedSize)
	}
	key := ed25519.NewKeyFromSeed(seed)
	der, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{}, &x509.Certificate{}, key.Public(), key)
	if err != nil {
		return id, err
	}
	cert, err := x509.ParseCertificate(der)
	if err != nil {
		return id, err
	}
	return identity{nameOf(cert), &tls.Config{
		Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: key}},
		MinVersion:   tls.VersionTLS13,
		// TLS still proves that the other end holds its key, and secure names it for that.
		InsecureSkipVerify: true, ClientAuth: tls.RequireAnyClientCert,
		SessionTicketsDisabled: true,
	}}, nil
}

// secure runs mutual TLS and names the peer. The loop fails a dial that has reached
// another peer than the one it was for.
func (id identity) secure(ctx context.Context, link loop.Link) (loop.Link, error) {
	conn := tls.Client(link.Conn, id.tls)
	if link.Server {
		conn = tls.Server(link.Conn, id.tls)
	}
	if err := conn.HandshakeContext(ctx); err != nil {
		return link, err
	}
	link.Conn, link.Peer, link.Watch = conn, nameOf(conn.ConnectionState().PeerCertificates[0]), true
	return link, nil
}
