package integration

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/berth/berth/bench/servers"
	"github.com/berth/berth/loop"
	"github.com/berth/berth/loop/httppool"
)

var large = strings.Repeat("a line that compresses well\n", 40_000)

const site = `
	add_header X-Connection $connection always;
	gzip on;
	gzip_types text/plain;
	gzip_min_length 1000;
	client_max_body_size 4m;
	location /echo { return 200 $args; }
	location /empty { return 204; }
	location /moved { return 302 /echo?moved; }
	location /last { keepalive_timeout 0; return 200 last; }
	location /brief { keepalive_timeout 50ms; return 200 brief; }
	location /trailer { add_trailer X-Sum 42; }
	location /refused { client_max_body_size 1; }
	location /upload { dav_methods PUT; }
	location /dropped { return 444; }
`

func startNginx(t *testing.T, ports int) *servers.Server {
	s, err := servers.Nginx(servers.NginxConfig{
		Ports: ports, TLS: true, Directives: site,
		Files: map[string][]byte{"large": []byte(large), "trailer": []byte("text")},
	})
	return keep(t, s, err)
}

// A reply is what a caller can see of a response.
type reply struct {
	status                   int
	proto, body, encoding    string
	transfer, trailer        string
	length                   int64
	unzipped, closed, secure bool
	// connection is nginx's own number for the connection.
	connection string
	// replaced says that the next request came on another connection.
	replaced bool
}

func (r reply) String() string {
	type fields reply
	if len(r.body) > 40 {
		r.body = fmt.Sprintf("%d bytes, sum %.4x", len(r.body), sha256.Sum256([]byte(r.body)))
	}
	return fmt.Sprintf("%+v", fields(r))
}

func readReply(response *http.Response, limit int64) (reply, error) {
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, limit))
	return reply{
		status: response.StatusCode, proto: response.Proto, body: string(body), encoding: response.Header.Get("Content-Encoding"),
		transfer: strings.Join(response.TransferEncoding, ","), trailer: response.Trailer.Get("X-Sum"), length: response.ContentLength,
		unzipped: response.Uncompressed, closed: response.Close, secure: response.TLS != nil,
		connection: response.Header.Get("X-Connection"),
	}, err
}

const wholeBody = 1 << 30

func get(client *http.Client, url string) (reply, error) {
	response, err := client.Get(url)
	if err != nil {
		return reply{}, err
	}
	return readReply(response, wholeBody)
}

func mustGet(t *testing.T, client *http.Client, url string) reply {
	t.Helper()
	got, err := get(client, url)
	check(t, err)
	return got
}

// forEachProtocol runs test against a new server in each of the ways to reach it.
func forEachProtocol(t *testing.T, test func(t *testing.T, server *servers.Server, base, proto string)) {
	for _, name := range []string{"plain", "TLS", "HTTP2"} {
		t.Run(name, func(t *testing.T) {
			switch server := startNginx(t, 1); name {
			case "plain":
				test(t, server, "http://"+server.Addr(), "HTTP/1.1")
			case "TLS":
				test(t, server, "https://"+server.TLSAddr, "HTTP/1.1")
			default:
				test(t, server, "https://"+server.HTTP2Addr, "HTTP/2.0")
			}
		})
	}
}

func clientOn(l *loop.Loop, server *servers.Server) *http.Client {
	return &http.Client{Transport: httppool.NewTransport(l, httppool.WithTLS(server.ClientTLS())), Timeout: patience}
}

type exchange struct {
	name, method, path string
	header             http.Header
	upload             string
	// streamed hides the upload's length. readOnly, if set, abandons the body there.
	streamed bool
	readOnly int64

	wantStatus int
	wantBody   string
}

const anyBody = "*"

var exchanges = []exchange{
	{name: "small", path: "/echo?hello", wantStatus: 200, wantBody: "hello"},
	{name: "gzip", path: "/large", wantStatus: 200, wantBody: large},
	{name: "gzip by hand", path: "/large", header: http.Header{"Accept-Encoding": {"gzip"}}, wantStatus: 200, wantBody: anyBody},
	{name: "identity", path: "/large", header: http.Header{"Accept-Encoding": {"identity"}}, wantStatus: 200, wantBody: large},
	{name: "range", path: "/large", header: http.Header{"Range": {"bytes=2-5"}}, wantStatus: 206, wantBody: "line"},
	{name: "head", method: "HEAD", path: "/large", wantStatus: 200},
	{name: "no content", path: "/empty", wantStatus: 204},
	{name: "not modified", path: "/large", header: http.Header{"If-None-Match": {"*"}}, wantStatus: 304},
	{name: "not found", path: "/missing", wantStatus: 404, wantBody: anyBody},
	{name: "redirect", path: "/moved", wantStatus: 200, wantBody: "moved"},
	{name: "trailer", path: "/trailer", wantStatus: 200, wantBody: "text"},
	{name: "server closes", path: "/last", wantStatus: 200, wantBody: "last"},
	{name: "client closes", path: "/echo", header: http.Header{"Connection": {"close"}}, wantStatus: 200},
	{name: "abandoned body", path: "/large", header: http.Header{"Accept-Encoding": {"identity"}}, readOnly: 6, wantStatus: 200, wantBody: "a line"},
	{name: "upload", method: "PUT", path: "/upload", upload: large, wantStatus: 201},
	{name: "streamed upload", method: "PUT", path: "/upload", upload: large, streamed: true, wantStatus: 201},
	{name: "continue", method: "PUT", path: "/upload", upload: large, header: http.Header{"Expect": {"100-continue"}}, wantStatus: 201},
	{name: "refused upload", method: "PUT", path: "/refused", upload: large, header: http.Header{"Expect": {"100-continue"}}, wantStatus: 413, wantBody: anyBody},
}

func (e exchange) run(t *testing.T, client *http.Client, base string) reply {
	t.Helper()
	if e.wantStatus == http.StatusCreated {
		e.path += rand.Text()
	}
	var upload io.Reader = strings.NewReader(e.upload)
	if e.streamed {
		upload = io.MultiReader(upload)
	}
	request, err := http.NewRequestWithContext(t.Context(), e.method, base+e.path, upload)
	check(t, err)
	maps.Copy(request.Header, e.header)
	response, err := client.Do(request)
	check(t, err)
	got, err := readReply(response, cmp.Or(e.readOnly, wholeBody))
	check(t, err)
	if got.status != e.wantStatus || got.body != e.wantBody && e.wantBody != anyBody {
		t.Errorf("%T got %v", client.Transport, got)
	}

	next := mustGet(t, client, base+"/echo?next")
	if next.body != "next" {
		t.Errorf("%T then got %v", client.Transport, next)
	}
	if e.wantStatus == http.StatusCreated && mustGet(t, client, base+e.path).body != e.upload {
		t.Errorf("%T uploaded something else", client.Transport)
	}
	got.replaced, got.connection = next.connection != got.connection, ""
	return got
}

func TestHTTPPoolAgreesWithNetHTTP(t *testing.T) {
	forEachProtocol(t, func(t *testing.T, server *servers.Server, base, proto string) {
		for _, e := range exchanges {
			t.Run(e.name, func(t *testing.T) {
				standard := &http.Client{Timeout: patience, Transport: &http.Transport{
					TLSClientConfig: server.ClientTLS(), ForceAttemptHTTP2: true, ExpectContinueTimeout: time.Second,
				}}
				defer standard.CloseIdleConnections()
				want, got := e.run(t, standard, base), e.run(t, clientOn(startLoop(t, 1), server), base)
				if got != want || got.proto != proto {
					t.Errorf("over %s\nhttppool: %v\nnet/http: %v", proto, got, want)
				}
				if got.unzipped != (e.name == "gzip") || (got.trailer != "") != (e.name == "trailer") {
					t.Errorf("nginx did not do what the case is about: %v", got)
				}
			})
		}
	})
}

func TestConnectionThatNginxClosesIsReapedAtOnce(t *testing.T) {
	forEachProtocol(t, func(t *testing.T, server *servers.Server, base, _ string) {
		l := startLoop(t, 1)
		client := clientOn(l, server)
		mustGet(t, client, base+"/echo")
		check(t, server.Restart())
		eventually(t, "the killed server's connection is gone", func() bool { return statsOf(t, l).Open == 0 })
		mustGet(t, client, base+"/echo")
	})
}

func TestKeepAliveTimeoutFreesTheSlot(t *testing.T) {
	server, l := startNginx(t, 1), startLoop(t, 1)
	client := clientOn(l, server)
	for _, base := range []string{"http://" + server.Addr(), "https://" + server.TLSAddr} {
		if got := mustGet(t, client, base+"/brief"); got.closed {
			t.Fatalf("nginx announced the close: %v", got)
		}
		eventually(t, "the connection is gone", func() bool { return statsOf(t, l).Open == 0 })
	}
}

func TestHangUpWithoutAReplyFailsOneRequest(t *testing.T) {
	forEachProtocol(t, func(t *testing.T, server *servers.Server, base, _ string) {
		client := clientOn(startLoop(t, 1), server)
		mustGet(t, client, base+"/echo")
		if got, err := get(client, base+"/dropped"); err == nil || errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("got %v, error %v", got, err)
		}
		mustGet(t, client, base+"/echo")
	})
}

func TestHTTP2RequestsShareOneSlotThatCanThenBeEvicted(t *testing.T) {
	server, l := startNginx(t, 1), startLoop(t, 1)
	client := clientOn(l, server)
	var open []*http.Response
	for range 10 {
		response, err := client.Get("https://" + server.HTTP2Addr + "/large")
		check(t, err)
		open = append(open, response)
	}
	for _, response := range slices.Backward(open) {
		if got, err := readReply(response, wholeBody); err != nil || got.body != large {
			t.Fatalf("got %v, error %v", got, err)
		}
	}
	mustGet(t, client, "http://"+server.Addr()+"/echo")
	if stats := statsOf(t, l); stats.Dials != 2 || stats.EvictedDirect != 1 {
		t.Fatalf("%d dials and %d evictions, want 2 and 1", stats.Dials, stats.EvictedDirect)
	}
}

func TestUntrustedCertificateIsTriedOnce(t *testing.T) {
	server, l := startNginx(t, 1), startLoop(t, 4)
	client := &http.Client{Transport: httppool.NewTransport(l, httppool.WithTLS(&tls.Config{RootCAs: x509.NewCertPool()}))}
	_, err := get(client, "https://"+server.TLSAddr+"/echo")
	if _, ok := errors.AsType[x509.UnknownAuthorityError](err); !ok || statsOf(t, l).Dials != 1 {
		t.Fatalf("%d dials, error %v", statsOf(t, l).Dials, err)
	}
}
