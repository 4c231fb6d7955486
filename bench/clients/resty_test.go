package clients

import (
	"crypto/tls"
	"encoding/pem"
	"io"
	"net/http"
	"testing"

	"github.com/go-resty/resty/v2"

	"github.com/berth/berth/loop"
	"github.com/berth/berth/loop/httppool"
)

func restyClient(l *loop.Loop) *resty.Client {
	return resty.NewWithClient(httppool.NewClient(l, httppool.WithProxy(nil)))
}

func say(text string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { io.WriteString(w, text) }
}

// expect takes "" for a request that must fail.
func expect(t *testing.T, c *resty.Client, url, want string) {
	t.Helper()
	if resp, err := c.R().Get(url); resp.String() != want || (err != nil) != (want == "") {
		t.Errorf("got %q, %v; want %q", resp, err, want)
	}
}

func TestRestysProxyIsObeyedBeforeAndAfterTheFirstRequest(t *testing.T) {
	l := startLoop(t, 1)
	origin, first, second := serve(t, say("direct")), serve(t, say("first proxy")), serve(t, say("second proxy"))
	c := restyClient(l)
	expect(t, c.SetProxy(first), origin, "first proxy")
	expect(t, c.RemoveProxy(), origin, "direct")
	expect(t, c.SetProxy(second), origin, "second proxy")
	if s := stats(t, l); s.Dials != 3 || s.EvictedDirect != 2 {
		t.Errorf("the loop made %d dials and %d evictions; want 3 and 2", s.Dials, s.EvictedDirect)
	}
}

func TestRestysTLSSettingsAreObeyedBeforeAndAfterTheFirstRequest(t *testing.T) {
	s := newServer(t, func(w http.ResponseWriter, req *http.Request) {
		if len(req.TLS.PeerCertificates) == 0 {
			io.WriteString(w, "anonymous ")
		}
		io.WriteString(w, req.Proto)
	})
	s.EnableHTTP2, s.TLS = true, &tls.Config{ClientAuth: tls.RequestClientCert}
	s.StartTLS()
	root := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: s.Certificate().Raw}))

	c := restyClient(startLoop(t, 2))
	expect(t, c.SetRootCertificateFromString(root), s.URL, "anonymous HTTP/2.0")
	expect(t, c.SetCertificates(s.TLS.Certificates...), s.URL, "HTTP/2.0")
	expect(t, c.SetTLSClientConfig(&tls.Config{}), s.URL, "")
	expect(t, c.SetRootCertificateFromString(root), s.URL, "anonymous HTTP/2.0")
}

func TestClonesOfRestyAndOfItsTransportStayUnderTheCap(t *testing.T) {
	const slots, hosts = 3, 10
	l := startLoop(t, slots)
	c := restyClient(l)
	transport, err := c.Transport()
	check(t, err)
	cloned := resty.NewWithClient(&http.Client{Transport: transport.Clone()})
	for range hosts {
		url := serve(t, say("direct"))
		expect(t, c.Clone(), url, "direct")
		expect(t, cloned, url, "direct")
	}
	expect(t, cloned.SetProxy(serve(t, say("proxy"))), serve(t, say("direct")), "proxy")
	if s := stats(t, l); s.Dials != 2*hosts+1 || s.PeakOpen > slots {
		t.Errorf("the loop saw %d dials, and %d connections at once", s.Dials, s.PeakOpen)
	}
}
