package httppool_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/berth/berth/loop"
	"github.com/berth/berth/loop/httppool"
	"github.com/berth/berth/loop/internal/looptest"
)

// serveCapped serves s through Serve with slots for so many clients, and returns its URL.
func (r *rig) serveCapped(slots int, s *http.Server) string {
	cfg := loop.DefaultConfig()
	cfg.MaxInbound = slots
	r.loop = looptest.Start(r, cfg)
	ln := looptest.Must(r.loop.ListenContext(r.Context(), "tcp", "127.0.0.1:0"))
	scheme := "http://"
	if r.protocol != plain {
		certificate, _ := testTLS()
		scheme, s.TLSConfig = "https://", certificate.Clone()
	}
	served := make(chan error, 1)
	go func() { served <- httppool.Serve(s, ln) }()
	r.Cleanup(func() {
		s.Close()
		<-served
	})
	return scheme + ln.Addr().String()
}

// outsider returns a client of net/http's, with connections of its own.
func (r *rig) outsider() *http.Client {
	_, trust := testTLS()
	transport := &http.Transport{TLSClientConfig: trust.Clone(), ForceAttemptHTTP2: r.protocol == h2}
	r.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport, Timeout: 2 * patience}
}

// post sends a request that net/http does not repeat by itself on HTTP/1.1.
func post(client *http.Client, url string) error {
	resp, err := client.Post(url, "text/plain", strings.NewReader("order"))
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	_, err = io.ReadAll(resp.Body)
	return err
}

func forEachProtocol(t *testing.T, f func(r *rig)) {
	t.Parallel()
	for _, protocol := range []string{plain, secure, h2} {
		t.Run(protocol, func(t *testing.T) {
			t.Parallel()
			f(&rig{T: t, protocol: protocol})
		})
	}
}

func TestSixtyBusyClientsTakeTurnsOnTenSlots(t *testing.T) {
	forEachProtocol(t, func(r *rig) {
		const clients, each = 60, 3
		url := r.serveCapped(10, &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			time.Sleep(2 * time.Millisecond)
			echo(w, req)
		})})
		// Nobody stops until all have had their share, so no slot comes free by itself.
		var satisfied atomic.Int32
		var all sync.WaitGroup
		for range clients {
			client := r.outsider()
			all.Go(func() {
				for n := 1; satisfied.Load() < clients && !r.Failed(); n++ {
					if err := post(client, url); err != nil {
						r.Error(err)
					} else if n == each {
						satisfied.Add(1)
					}
				}
				client.CloseIdleConnections()
			})
		}
		if all.Wait(); r.stats().PeakOpen > 10 {
			r.Error("too many connections were open:", r.stats().PeakOpen)
		}
	})
}

// A lateReader, once held, returns from Read only when it has been resumed.
type lateReader struct {
	net.Conn
	held    *atomic.Bool
	resumed chan struct{}
}

func (c lateReader) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if c.held.Load() {
		<-c.resumed
	}
	return n, err
}

func TestAnHTTP2ServerThatIsSlowAfterItReportsIdleLosesNoRequest(t *testing.T) {
	t.Parallel()
	r := &rig{T: t, protocol: h2}
	var first, secured atomic.Bool
	idle, resumed := make(chan struct{}), make(chan struct{})
	url := r.serveCapped(1, &http.Server{Handler: http.HandlerFunc(echo), ConnState: func(c net.Conn, state http.ConnState) {
		switch {
		case first.Load():
		case state == http.StateNew:
			// The server's next read then gets the request together with the preface.
			c.(*tls.Conn).Handshake()
			secured.Store(true)
			time.Sleep(100 * time.Millisecond)
		case state == http.StateActive:
			time.Sleep(100 * time.Millisecond) // its SETTINGS go out, which would count as traffic later
		case state == http.StateIdle:
			first.Store(true)
			close(idle)
			time.Sleep(time.Second)
			close(resumed)
		}
	}})
	client, answered := r.outsider(), make(chan error, 1)
	// The client is slow too, so that it does not acknowledge the server's SETTINGS meanwhile.
	client.Transport.(*http.Transport).DialContext = func(_ context.Context, network, addr string) (net.Conn, error) {
		conn, err := net.Dial(network, addr)
		return lateReader{conn, &secured, resumed}, err
	}
	go func() { answered <- post(client, url) }()
	r.await("the connection is reported as idle", idle)
	arrival := looptest.Must(net.Dial("tcp", addrOf(url)))
	defer arrival.Close()
	r.must(<-answered)
}

// A distantServer, once set, receives nothing, and is not heard until something has been sent to it.
type distantServer struct {
	net.Conn
	set     *atomic.Bool
	crossed func()
	heard   <-chan struct{}
}

func (c distantServer) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if c.set.Load() {
		<-c.heard
	}
	return n, err
}

func (c distantServer) Write(p []byte) (int, error) {
	if !c.set.Load() {
		return c.Conn.Write(p)
	}
	c.crossed()
	return len(p), nil
}

func TestHTTP2RequestThatCrossesAnEvictionIsSentAgain(t *testing.T) {
	t.Parallel()
	looptest.SideBySide(t, []string{plain, h2}, func(t *testing.T, protocol string) {
		r, protocols := &rig{T: t, protocol: protocol}, new(http.Protocols)
		protocols.SetHTTP2(true)
		protocols.SetUnencryptedHTTP2(true)
		var handled, dials atomic.Int32
		url := r.serveCapped(1, &http.Server{Protocols: protocols, Handler: http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			handled.Add(1)
			echo(w, req)
		})})
		var distant atomic.Bool
		crossing, crossed := context.WithCancel(t.Context())
		defer crossed()
		client := r.outsider()
		transport := client.Transport.(*http.Transport)
		transport.Protocols = protocols
		transport.DialContext = func(_ context.Context, network, addr string) (net.Conn, error) {
			conn, err := net.Dial(network, addr)
			if dials.Add(1) > 1 {
				return conn, err
			}
			return distantServer{conn, &distant, crossed, crossing.Done()}, err
		}
		r.must(post(client, url))
		r.must(post(client, url))
		distant.Store(true)
		arrival := looptest.Must(net.Dial("tcp", addrOf(url)))
		r.until("the client is evicted", func() bool { return r.stats().EvictedDirect == 1 })
		arrival.Close()
		if r.must(post(client, url)); handled.Load() != 3 {
			t.Errorf("3 requests were handled %d times", handled.Load())
		}
	})
}

// Frames of HTTP/2 that name a stream.
func getFrame(stream uint32) string { return "\x00\x00\x03\x01\x05" + word(stream) + "\x82\x86\x84" }
func goAwayAfter(stream uint32) string {
	return "\x00\x00\x08\x07\x00" + word(0) + word(stream) + word(0)
}

// getInTheClear serves s over unencrypted HTTP/2 with one slot, and sends it a GET on the given stream.
func getInTheClear(t *testing.T, s *http.Server, stream uint32) net.Conn {
	s.Protocols = new(http.Protocols)
	s.Protocols.SetUnencryptedHTTP2(true)
	r := &rig{T: t, protocol: plain}
	conn := looptest.Must(net.Dial("tcp", addrOf(r.serveCapped(1, s))))
	t.Cleanup(func() { conn.Close() })
	conn.SetDeadline(time.Now().Add(patience))
	const settings = "\x00\x00\x00\x04\x00\x00\x00\x00\x00"
	io.WriteString(conn, "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"+settings+getFrame(stream))
	return conn
}

// A lower number would have the client repeat a request that was handled.
func TestGoAwayOfAnEvictionNamesTheLastStreamHandled(t *testing.T) {
	t.Parallel()
	conn := getInTheClear(t, &http.Server{Handler: http.HandlerFunc(echo)}, 7)
	for header := make([]byte, 9); header[8] != 7; {
		looptest.Must(io.ReadFull(conn, header))
		looptest.Must(io.CopyN(io.Discard, conn, int64(header[2])))
	}
	defer looptest.Must(net.Dial("tcp", conn.RemoteAddr().String())).Close()
	if rest, _ := io.ReadAll(conn); !strings.HasSuffix(string(rest), goAwayAfter(7)) {
		t.Errorf("the connection ended with % x", rest)
	}
}

// The client will send that request again, so to handle it here would be to handle it twice.
func TestRequestThatAGoAwayLeftOutIsNotHandled(t *testing.T) {
	t.Parallel()
	var handled atomic.Int32
	var stall sync.Once
	stalled, resume := make(chan struct{}), make(chan struct{})
	server := &http.Server{
		Handler: http.HandlerFunc(func(http.ResponseWriter, *http.Request) { handled.Add(1) }),
		ConnState: func(_ net.Conn, state http.ConnState) {
			if state == http.StateIdle && handled.Load() == 1 {
				stall.Do(func() { close(stalled); <-resume })
			}
		},
	}
	conn := getInTheClear(t, server, 1)
	<-stalled
	io.WriteString(conn, getFrame(3)) // the server reads it, but is too slow to begin on it
	defer looptest.Must(net.Dial("tcp", conn.RemoteAddr().String())).Close()
	rest, _ := io.ReadAll(conn)
	if close(resume); !strings.HasSuffix(string(rest), goAwayAfter(1)) {
		t.Fatalf("the connection ended with % x", rest)
	}
	time.Sleep(200 * time.Millisecond) // nothing tells of a handler that does not run
	if n := handled.Load(); n != 1 {
		t.Errorf("%d requests were handled, but the GOAWAY owns up to one", n)
	}
}

func TestServeKeepsConnectionsAndTheServersOwnHooks(t *testing.T) {
	forEachProtocol(t, func(r *rig) {
		type key struct{}
		url := r.serveCapped(1, &http.Server{
			ConnContext: func(ctx context.Context, _ net.Conn) context.Context { return context.WithValue(ctx, key{}, "own") },
			ConnState: func(_ net.Conn, state http.ConnState) {
				if state == http.StateNew {
					r.accepted.Add(1)
				}
			},
			Handler: http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
				err := http.NewResponseController(w).EnableFullDuplex()
				fmt.Fprint(w, req.Context().Value(key{}), " ", err, " ", (req.ProtoMajor == 2) == (r.protocol == h2))
			}),
		})
		r.client = r.outsider()
		r.get(url)
		r.get(url)
		r.noteConnections()
		r.client.CloseIdleConnections()
		r.expect("200 own <nil> true; 200 own <nil> true; connections 1")
	})
}

func TestAHundredStalledUploadsShutNobodyOut(t *testing.T) {
	t.Parallel()
	const slots = 100
	r := &rig{T: t, protocol: plain}
	var entered atomic.Int32
	url := r.serveCapped(slots, &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		entered.Add(1)
		echo(w, req)
	})})
	for range slots {
		conn := looptest.Must(net.Dial("tcp", addrOf(url)))
		defer conn.Close()
		io.WriteString(conn, "POST / HTTP/1.1\r\nHost: a.test\r\nContent-Length: 9\r\n\r\npart")
	}
	r.until("every slot has an upload", func() bool { return entered.Load() == slots })
	r.must(post(r.outsider(), url))
}

func TestListenAndServeRunsUntilShutdown(t *testing.T) {
	t.Parallel()
	r := newRig(t, plain, 8)
	addrs, served := make(chan net.Addr, 2), make(chan error, 2)
	s := &http.Server{Addr: "127.0.0.1:0", Handler: http.HandlerFunc(hello), BaseContext: func(ln net.Listener) context.Context {
		addrs <- ln.Addr()
		return context.Background()
	}}
	for range 2 {
		go func() { served <- httppool.ListenAndServe(r.loop, s) }()
	}
	for range 2 {
		r.get("http://" + looptest.Receive(t, addrs).String())
	}
	r.must(s.Shutdown(t.Context()))
	r.note("%v, %v", looptest.Receive(t, served), looptest.Receive(t, served))
	r.note("%v", httppool.ListenAndServe(r.loop, &http.Server{Addr: "127.0.0.1:no"}) != nil)
	r.expect("200 hello; 200 hello; http: Server closed, http: Server closed; true")
}

func TestServeRefusesATLSListener(t *testing.T) {
	t.Parallel()
	certificate, _ := testTLS()
	ln := tls.NewListener(looptest.Must(startLoop(t, 2).ListenContext(t.Context(), "tcp", "127.0.0.1:0")), certificate)
	defer looptest.Must(net.Dial("tcp", ln.Addr().String())).Close()
	if err := httppool.Serve(new(http.Server), ln); !strings.Contains(err.Error(), "TLSConfig") {
		t.Error(err)
	}
}

// It is not parallel: other tests would starve its clients, which then are no longer busy.
func TestConnStateAloneLosesNoPOSTOfABusyClient(t *testing.T) {
	var answeredAt [15]atomic.Pointer[time.Time]
	server, _ := cappedServer(t, 5, func(_ http.ResponseWriter, req *http.Request) {
		answeredAt[looptest.Must(strconv.Atoi(req.URL.RawQuery))].Store(new(time.Now()))
	})
	server.Start()
	r := &rig{T: t, protocol: plain}
	var all sync.WaitGroup
	for i := range answeredAt {
		client := r.outsider()
		answeredAt[i].Store(new(time.Now()))
		all.Go(func() {
			defer client.CloseIdleConnections()
			for n, inARow := 0, 0; n < 30; n++ {
				err := post(client, fmt.Sprint(server.URL, "?", i))
				// A loaded machine can hold a client up for longer than it is waited for.
				if err != nil && inARow >= 2 && time.Since(*answeredAt[i].Load()) < 250*time.Millisecond {
					t.Error(err)
				}
				if inARow++; err != nil {
					inARow = 0
				}
			}
		})
	}
	all.Wait()
}

func TestServeSpeaksHTTP2InTheClear(t *testing.T) {
	t.Parallel()
	r, protocols := &rig{T: t, protocol: plain}, new(http.Protocols)
	protocols.SetUnencryptedHTTP2(true)
	url := r.serveCapped(1, &http.Server{Handler: http.HandlerFunc(sayProtocol), Protocols: protocols})
	// The first client stays, so it has to give way to the second.
	for range 2 {
		r.client = &http.Client{Transport: &http.Transport{Protocols: protocols}}
		r.get(url)
	}
	r.client.CloseIdleConnections()
	r.expect("200 HTTP/2.0; 200 HTTP/2.0")
}

func TestAClientThatStopsReadingGivesUpItsSlot(t *testing.T) {
	t.Parallel()
	looptest.SideBySide(t, []string{plain, secure, h2}, func(t *testing.T, protocol string) {
		r := &rig{T: t, protocol: protocol}
		url := r.serveCapped(1, &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			if req.Method == "GET" {
				io.Copy(w, endless)
			}
		})})
		defer looptest.Must(r.outsider().Get(url)).Body.Close()
		r.must(post(r.outsider(), url))
	})
}
