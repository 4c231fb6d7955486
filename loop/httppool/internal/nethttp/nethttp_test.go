package nethttp

import (
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
)

//lint:file-ignore SA1019 Dial and Request.Cancel are deprecated, and still honoured

// A field that a new Go release adds fails every request that sets it, until it
// is honoured or found safe to ignore.
func TestEveryFieldOfHTTPTransportIsAccountedFor(t *testing.T) {
	var fields []string
	for field := range reflect.TypeFor[http.Transport]().Fields() {
		if field.IsExported() {
			fields = append(fields, field.Name)
		}
	}
	slices.Sort(fields)
	if known := slices.Sorted(slices.Values(slices.Concat(honouredFields, ignoredFields))); !slices.Equal(fields, known) {
		t.Errorf("http.Transport has %v\nsettings.go knows %v", fields, known)
	}
}

func TestNewRequestsReaderIsFound(t *testing.T) {
	reader := strings.NewReader("body")
	req, _ := http.NewRequest("POST", "http://a.test", reader)
	if UnderNopCloser(req.Body) != reader || UnderNopCloser(http.NoBody) != nil {
		t.Error("NopCloser has changed")
	}
}

type recorder struct {
	req    *http.Request
	closed bool
}

func (r *recorder) CloseIdleConnections() { r.closed = true }
func (r *recorder) RoundTrip(req *http.Request) (*http.Response, error) {
	r.req = req
	return nil, errors.ErrUnsupported
}

func TestATransportHandsOverItsRequestsAndItsClosing(t *testing.T) {
	transport, delegate := &http.Transport{ForceAttemptHTTP2: true}, new(recorder)
	HandOver(transport, delegate)
	before := TakeSnapshot(transport)
	for _, url := range []string{"http://127.0.0.1:0", "https://127.0.0.1:0"} {
		req, _ := http.NewRequest("POST", url, strings.NewReader("body"))
		if _, err := transport.RoundTrip(req); err != errors.ErrUnsupported {
			t.Fatalf("%s was not handed over: %v", url, err)
		}
		if WithOwnBody(delegate.req).Body != req.Body {
			t.Errorf("the body is still wrapped in a %T", delegate.req.Body)
		}
	}
	if transport.CloseIdleConnections(); !delegate.closed {
		t.Error("CloseIdleConnections was not passed on")
	}
	if !before.Matches(transport) {
		t.Error("net/http changed the transport's settings")
	}
	if found := Registered(transport); len(found) > 0 {
		t.Errorf("the delegate was taken for a user's handler: %v", found)
	}
}

func TestGosOwnHTTP2IsNotTakenForAUsersHandler(t *testing.T) {
	transport, own := new(http.Transport), new(recorder)
	transport.RegisterProtocol("http", own)
	transport.CloseIdleConnections() // sets up HTTP/2
	if found := Registered(transport); len(found) != 1 || found["http"] != own {
		t.Errorf("found %v", found)
	}
	if settings, err := CopySettings(transport); err != nil || !settings.Protocols.HTTP2() {
		t.Errorf("protocols %v, error %v", settings.Protocols, err)
	}
}

func TestDialersAreRecognised(t *testing.T) {
	if d := DialerOf(http.DefaultTransport.(*http.Transport)); d == nil || d.Timeout != 30*time.Second {
		t.Errorf("DefaultTransport's dialer is %+v", d)
	}
	own := &net.Dialer{Timeout: time.Hour}
	if d := DialerOf(&http.Transport{Dial: own.Dial}); d == nil || d.Timeout != time.Hour {
		t.Errorf("Dial's dialer is %+v", d)
	}
	wrapped := func(ctx context.Context, network, addr string) (net.Conn, error) {
		return own.DialContext(ctx, network, addr)
	}
	if DialerOf(&http.Transport{DialContext: wrapped}) != nil || DialerOf(new(http.Transport)) != nil {
		t.Error("found a dialer where there is none")
	}
}

func TestASnapshotSeesEveryChange(t *testing.T) {
	verifier := func(err error) func(tls.ConnectionState) error { return func(tls.ConnectionState) error { return err } }
	for name, change := range map[string]func(*http.Transport){
		"a flag":           func(s *http.Transport) { s.DisableKeepAlives = true },
		"the TLS config":   func(s *http.Transport) { s.TLSClientConfig = nil },
		"a TLS field":      func(s *http.Transport) { s.TLSClientConfig.MinVersion = tls.VersionTLS13 },
		"another closure":  func(s *http.Transport) { s.TLSClientConfig.VerifyConnection = verifier(io.EOF) },
		"a certificate":    func(s *http.Transport) { s.TLSClientConfig.Certificates[0].Certificate = [][]byte{{1}} },
		"an ALPN protocol": func(s *http.Transport) { s.TLSClientConfig.NextProtos[0] = "h2" },
		"a protocol":       func(s *http.Transport) { s.Protocols.SetHTTP2(true) },
		"an HTTP/2 field":  func(s *http.Transport) { s.HTTP2.PingTimeout = time.Second },
		"a proxy's header": func(s *http.Transport) { s.ProxyConnectHeader.Set("A", "b") },
	} {
		s := &http.Transport{Protocols: new(http.Protocols), HTTP2: new(http.HTTP2Config), ProxyConnectHeader: http.Header{}}
		s.TLSClientConfig = &tls.Config{VerifyConnection: verifier(nil), Certificates: make([]tls.Certificate, 1), NextProtos: []string{"x"}}
		snapshot := TakeSnapshot(s)
		if s.Proxy = http.ProxyURL(nil); !snapshot.Matches(s) {
			t.Fatal("a change was seen where there is none")
		}
		if change(s); snapshot.Matches(s) {
			t.Error("a change was missed:", name)
		}
	}
}

func TestPunycode(t *testing.T) {
	if got := Punycode("bücher.test:80"); got != "xn--bcher-kva.test:80" {
		t.Error(got)
	}
}

// Some of these errors come only from races, so the test looks for them in a program
// that links net/http's client: itself.
func TestNetHTTPStillHasTheErrorTexts(t *testing.T) {
	path, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	program, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	for _, text := range slices.Concat(unsentTexts, lostTexts) {
		// The prefix tells net/http's copy from this package's.
		if !regexp.MustCompile("http2: (Transport received Server's )?" + text).Match(program) {
			t.Errorf("net/http no longer says %q", text)
		}
	}
}

// silentServer returns the address of a listener that lets clients connect and never answers.
func silentServer(t *testing.T) string {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { ln.Close() })
	return ln.Addr().String()
}

func TestTimeoutsHaveNetHTTPsTexts(t *testing.T) {
	client := &http.Client{Transport: &http.Transport{TLSHandshakeTimeout: time.Millisecond, ResponseHeaderTimeout: time.Millisecond}}
	for scheme, want := range map[string]string{"https://": HandshakeTimeoutText, "http://": HeaderTimeoutText} {
		if _, err := client.Get(scheme + silentServer(t)); errors.Unwrap(err).Error() != want {
			t.Errorf("got %v, want %s", err, want)
		}
	}
	req, _ := http.NewRequest("GET", "http://"+silentServer(t), nil)
	cancel := make(chan struct{})
	close(cancel)
	req.Cancel = cancel
	if _, err := new(http.Transport).RoundTrip(req); !strings.HasPrefix(err.Error(), CancelledText) {
		t.Errorf("got %v, want %s", err, CancelledText)
	}
}

func TestARefusedStreamIsRecognised(t *testing.T) {
	client, server := net.Pipe()
	defer server.Close()
	go func() {
		io.CopyN(io.Discard, server, int64(len("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")))
		const headers, emptySettings, refuseStream1 = 1, "\x00\x00\x00\x04\x00\x00\x00\x00\x00", "\x00\x00\x04\x03\x00\x00\x00\x00\x01\x00\x00\x00\x07"
		for frame := make([]byte, 9); ; {
			if _, err := io.ReadFull(server, frame); err != nil {
				return
			}
			if io.CopyN(io.Discard, server, int64(binary.BigEndian.Uint32(frame)>>8)); frame[3] == headers {
				go io.WriteString(server, emptySettings+refuseStream1)
			}
		}
	}()
	transport := &http.Transport{Protocols: new(http.Protocols), Dial: func(string, string) (net.Conn, error) { return client, nil }}
	transport.Protocols.SetUnencryptedHTTP2(true)
	conn, err := transport.NewClientConn(t.Context(), "http", "a.test:80")
	if err != nil {
		t.Fatal(err)
	}
	req, _ := http.NewRequest("GET", "http://a.test", nil)
	if _, err := conn.RoundTrip(req); !IsRefusedStream(err) {
		t.Errorf("got %T %[1]v", err)
	}
}
