package looptest

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"net"
	"time"
)

// TLS returns a server's config with a new certificate for the given names and addresses, and
// a client's that trusts it alone. Its handshakes cost far less than with httptest's RSA key.
func TLS(hosts ...string) (server, client *tls.Config) {
	template := &x509.Certificate{NotAfter: time.Now().Add(24 * time.Hour)}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	public, private, err := ed25519.GenerateKey(rand.Reader)
	if err != nil {
		panic(err)
	}
	der := Must(x509.CreateCertificate(rand.Reader, template, template, public, private))
	client = &tls.Config{RootCAs: x509.NewCertPool()}
	client.RootCAs.AddCert(Must(x509.ParseCertificate(der)))
	return &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: private}}}, client
}
