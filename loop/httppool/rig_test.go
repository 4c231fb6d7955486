package httppool_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/berth/berth/loop"
	"github.com/berth/berth/loop/httppool"
	"github.com/berth/berth/loop/internal/looptest"
)

const patience = looptest.Patience

const (
	plain  = "http"
	secure = "https"
	h2     = "h2"
)

func TestMain(m *testing.M) {
	// Names are for the tests' proxies. If one slips past, no query leaves the machine.
	net.DefaultResolver = &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		return nil, errors.New("the tests look up no names")
	}}
	// net/http logs the misbehaviour that the tests ask for.
	log.SetOutput(io.Discard)
	looptest.Main(m)
}

// testTLS is the certificate of the rigs' servers, and a client's trust in it.
var testTLS = sync.OnceValues(func() (server, client *tls.Config) {
	return looptest.TLS("127.0.0.1", "::1", "example.com", "*.example.com")
})

// A rig is one client, its servers, and a transcript of what was seen.
type rig struct {
	*testing.T
	protocol string
	client   *http.Client
	// loop is nil when the client is net/http's.
	loop *loop.Loop
	// visible says that the transport is NewClient's.
	visible  bool
	proxy    *url.URL
	accepted atomic.Int32

	mu    sync.Mutex
	notes []string
}

func startLoop(t testing.TB, maxConnections int, opts ...loop.Option) *loop.Loop {
	cfg := looptest.Capped(maxConnections)
	cfg.RetryBackoff = time.Millisecond
	return looptest.Start(t, cfg, opts...)
}

func newRig(t *testing.T, protocol string, maxConnections int) *rig {
	r := &rig{T: t, protocol: protocol, loop: startLoop(t, maxConnections)}
	_, trust := testTLS()
	r.client = &http.Client{Transport: httppool.NewTransport(r.loop, httppool.WithTLS(trust), httppool.WithProxy(r.proxyFor))}
	return r
}

func newStandardRig(t *testing.T, protocol string) *rig {
	r := &rig{T: t, protocol: protocol}
	_, trust := testTLS()
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.TLSClientConfig, transport.Proxy, transport.TLSHandshakeTimeout = trust.Clone(), r.proxyFor, 0
	t.Cleanup(transport.CloseIdleConnections)
	r.client = &http.Client{Transport: transport}
	return r
}

// configure gives the client net/http's default settings, with the tests' roots
// and proxy, as changed by change.
func (r *rig) configure(change func(*http.Transport), opts ...httppool.Option) {
	_, trust := testTLS()
	settings := &http.Transport{TLSClientConfig: trust.Clone(), Proxy: r.proxyFor, ForceAttemptHTTP2: true, ExpectContinueTimeout: time.Second}
	change(settings)
	if r.loop == nil {
		r.Cleanup(settings.CloseIdleConnections)
		r.client.Transport = settings
		return
	}
	opts = append([]httppool.Option{httppool.WithSettings(settings)}, opts...)
	if r.visible {
		r.client.Transport = httppool.NewClient(r.loop, opts...).Transport
	} else {
		r.client.Transport = httppool.NewTransport(r.loop, opts...)
	}
}

func (r *rig) proxyFor(*http.Request) (*url.URL, error) { return r.proxy, nil }

type scenario struct {
	name string
	// want is the transcript, with "; " between its notes.
	want string
	run  func(r *rig)
}

// compare holds both transports to each scenario's transcript.
func compare(t *testing.T, scenarios []scenario, protocols ...string) {
	for _, s := range scenarios {
		for _, protocol := range protocols {
			t.Run(s.name+"/"+protocol+"/standard", func(t *testing.T) {
				t.Parallel()
				r := newStandardRig(t, protocol)
				s.run(r)
				r.expect(s.want)
			})
			t.Run(s.name+"/"+protocol+"/NewClient", func(t *testing.T) {
				t.Parallel()
				r := newRig(t, protocol, 20)
				r.useClient(trusting(), httppool.WithProxy(r.proxyFor))
				r.visible = true
				s.run(r)
				r.expect(s.want)
			})
			for name, dial := range dialFuncs {
				t.Run(s.name+"/"+protocol+"/berth"+name, func(t *testing.T) {
					t.Parallel()
					r := newRig(t, protocol, 20)
					if dial != nil {
						r.configure(func(s *http.Transport) { s.DialContext = dial })
					}
					s.run(r)
					r.expect(s.want)
				})
			}
		}
	}
}

// dialFuncs are the three ways in which httppool comes by a connection.
var dialFuncs = map[string]func(ctx context.Context, network, addr string) (net.Conn, error){
	"":                      nil,
	" with a dial function": ownDial,
	" through a tunnel": func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		return tunnelled{conn}, nil
	},
}

// ownDial is a dial function that httppool can only call, unlike a net.Dialer's method.
func ownDial(ctx context.Context, network, addr string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, network, addr)
}

// tunnelled is like an SSH channel: it has no descriptor and no deadlines.
type tunnelled struct{ net.Conn }

func (tunnelled) SetDeadline(time.Time) error     { return errors.ErrUnsupported }
func (tunnelled) SetReadDeadline(time.Time) error { return errors.ErrUnsupported }
func (c tunnelled) CloseWrite() error             { return c.Conn.(*net.TCPConn).CloseWrite() }

func (r *rig) note(format string, args ...any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.notes = append(r.notes, fmt.Sprintf(format, args...))
}

func (r *rig) noteConnections() { r.note("connections %d", r.accepted.Load()) }

// expect checks the transcript, and that no lease is left.
func (r *rig) expect(want string) {
	r.Helper()
	r.mu.Lock()
	got := strings.Join(r.notes, "; ")
	r.mu.Unlock()
	if got != want {
		r.Errorf("\n got: %s\nwant: %s", got, want)
	}
	if r.loop != nil {
		r.until("every lease has ended", func() bool { return r.stats().Leased == 0 })
	}
}

func (r *rig) stats() loop.Stats { return looptest.Stats(r, r.loop) }

func (r *rig) must(err error) {
	r.Helper()
	looptest.Check(r, err)
}

func (r *rig) until(what string, holds func() bool) {
	r.Helper()
	looptest.Until(r, what, holds)
}

func (r *rig) await(what string, event <-chan struct{}) {
	r.Helper()
	select {
	case <-event:
	case <-time.After(patience):
		r.Fatal("gave up waiting until", what)
	}
}

// request takes header fields as name and value in turn.
func (r *rig) request(method, target string, body io.Reader, fields ...string) *http.Request {
	ctx, cancel := context.WithTimeout(context.Background(), 2*patience)
	r.Cleanup(cancel)
	req, err := http.NewRequestWithContext(ctx, method, target, body)
	r.must(err)
	for i := 0; i < len(fields); i += 2 {
		req.Header[fields[i]] = append(req.Header[fields[i]], fields[i+1])
	}
	return req
}

func (r *rig) start(req *http.Request) *http.Response {
	r.Helper()
	resp, err := r.client.Do(req)
	r.must(err)
	return resp
}

// do notes the status and the body, and "error" for a failure, which it returns.
func (r *rig) do(req *http.Request) (*http.Response, error) {
	resp, err := r.client.Do(req)
	if err == nil {
		return resp, r.drain(resp)
	}
	r.Log(err)
	r.note("error")
	if req.Context().Err() == context.DeadlineExceeded {
		r.Error("the request ran out of time")
	}
	return nil, err
}

func (r *rig) drain(resp *http.Response) error {
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	r.note("%s", strings.TrimSpace(fmt.Sprintf("%d %s", resp.StatusCode, body)))
	if err != nil {
		r.Log(err)
		r.note("error")
	}
	return err
}

func (r *rig) get(target string, fields ...string) (*http.Response, error) {
	return r.do(r.request("GET", target, nil, fields...))
}

func (r *rig) read(from io.Reader, n int) {
	r.Helper()
	part := make([]byte, n)
	_, err := io.ReadFull(from, part)
	r.must(err)
	r.note("%s", part)
}

// A source is a request body of unknown length that shows when it is closed.
type source struct {
	io.Reader
	closed chan struct{}
}

func newSource(from io.Reader) *source { return &source{from, make(chan struct{})} }

func (s *source) Close() error {
	offerClose(s.closed)
	return nil
}

func offerClose(ch chan struct{}) {
	select {
	case <-ch:
	default:
		close(ch)
	}
}

type readerFunc func(p []byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

var endless = readerFunc(func(p []byte) (int, error) { return len(p), nil })
