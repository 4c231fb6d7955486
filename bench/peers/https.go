package main

import (
	"crypto/tls"
	"crypto/x509"
	"net/http"

	"github.com/berth/berth/loop/httppool"
)

const httpsHosts, httpsSlots = 200, 20

// The protocols that a client offers in its TLS handshake.
const http1, http2 = "http/1.1", "h2"

// clientTLS trusts the row's server, and offers only that protocol.
func (j job) clientTLS(protocol string) *tls.Config {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(j.Certificate)
	return &tls.Config{RootCAs: roots, NextProtos: []string{protocol}}
}

// resumingTLS lets a client resume sessions, which makes each redial cheaper.
func (j job) resumingTLS() *tls.Config {
	cfg := j.clientTLS(http1)
	cfg.ClientSessionCache = tls.NewLRUClientSessionCache(httpsHosts)
	return cfg
}

func berthHTTPS(j job) (sample, error) {
	b, err := startBerth(j.size(httpsSlots), nil)
	if err != nil {
		return nil, err
	}
	defer b.stop()
	return j.driveHTTPS(getter(httppool.NewTransport(b.Loop, httppool.WithTLS(j.resumingTLS())), "https", j.Addrs))
}

// netHTTPS splits berth's number of sockets between requests in flight, which a
// semaphore limits, and idle connections.
func netHTTPS(inFlight int) measure {
	return func(j job) (sample, error) {
		idle := j.size(httpsSlots - inFlight)
		transport := &http.Transport{TLSClientConfig: j.resumingTLS(), MaxIdleConns: idle, MaxIdleConnsPerHost: idle}
		defer transport.CloseIdleConnections()
		return j.driveHTTPS(gated(j.size(inFlight), getter(transport, "https", j.Addrs)))
	}
}

func (j job) driveHTTPS(op operation) (sample, error) {
	j.Time *= 3 // most requests wait for a slot and a handshake
	return j.drive(j.size(httpCallers), op)
}
