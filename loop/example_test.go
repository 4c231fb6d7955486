package loop_test

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/berth/berth/loop"
)

// exampleServer starts an echo server and returns its address.
func exampleServer() (addr string, stop func() error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer conn.Close()
				io.Copy(conn, conn)
			}()
		}
	}()
	return listener.Addr().String(), listener.Close
}

// examplePool runs a loop until stop is called.
func examplePool(cfg loop.Config, opts ...loop.Option) (ctx context.Context, l *loop.Loop, stop func()) {
	l, err := loop.New(cfg, opts...)
	if err != nil {
		log.Fatal(err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	go l.Run(ctx)
	return ctx, l, func() {
		cancel()
		<-l.Done()
	}
}

func Example() {
	peer, stopServer := exampleServer()
	defer stopServer()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()

	l, err := loop.New(loop.DefaultConfig()) // 200 sockets, over all peers
	if err != nil {
		log.Fatal(err)
	}
	go l.Run(context.Background()) // the pool lives as long as this context

	conn, err := l.Checkout(ctx, peer) // "host:port"; waits until ctx's deadline
	if err != nil {
		log.Fatal(err)
	}
	defer conn.Close() // discards the connection, unless it was released

	conn.SetDeadline(time.Now().Add(10 * time.Second))
	fmt.Fprintln(conn, "ping")
	if reply, err := bufio.NewReader(conn).ReadString('\n'); err == nil {
		fmt.Print(reply)
		conn.Release() // back to the pool
	}
	// Output: ping
}

// One goroutine can keep any number of checkouts in flight.
func Example_channel() {
	var peers, reachable []string
	for range 3 {
		peer, stopServer := exampleServer()
		defer stopServer()
		peers = append(peers, peer)
	}
	ctx, l, stop := examplePool(loop.DefaultConfig())
	defer stop()

	results := make(chan loop.Result) // of any size
	for _, peer := range peers {
		select {
		case l.Requests() <- loop.Request{Peer: peer, Context: ctx, Reply: results}:
		case <-l.Done():
		}
	}
	for range peers {
		select {
		case result := <-results:
			if result.Err == nil {
				reachable = append(reachable, result.Peer)
				result.Conn.Release()
			}
		case <-l.Done(): // the pool has stopped, so no more results will come
			return
		}
	}
	fmt.Println(len(reachable), "peers are reachable")
	// Output: 3 peers are reachable
}

func ask(ctx context.Context, l *loop.Loop, peer, request string) (string, error) {
	conn, err := l.Checkout(ctx, peer)
	if err != nil {
		return "", err
	}
	defer conn.Close()                                      // does nothing after Release
	stop := context.AfterFunc(ctx, func() { conn.Close() }) // ctx alone bounds only the checkout
	defer stop()

	if _, err := fmt.Fprintln(conn, request); err != nil {
		return "", err
	}
	reply, err := bufio.NewReader(conn).ReadString('\n')
	if err == nil {
		conn.Release() // only once no reply is owed
	}
	return reply, err
}

// One request and its reply, both within a context.
func Example_request() {
	peer, stopServer := exampleServer()
	defer stopServer()
	ctx, l, stop := examplePool(loop.DefaultConfig())
	defer stop()

	reply, err := ask(ctx, l, peer, "ping")
	fmt.Printf("%q %v\n", reply, err)
	// Output: "ping\n" <nil>
}

// Run's context is the life of the pool, so each checkout gets one of its own.
func ExampleLoop_Run() {
	peer, stopServer := exampleServer()
	defer stopServer()
	l, err := loop.New(loop.DefaultConfig())
	if err != nil {
		log.Fatal(err)
	}
	life, stop := context.WithCancel(context.Background())
	go func() {
		if err := l.Run(life); err != nil {
			log.Fatal(err)
		}
	}()

	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	conn, err := l.Checkout(ctx, peer)
	if err != nil {
		log.Fatal(err)
	}
	defer conn.Close()

	stop()
	<-l.Done() // every socket is closed, leased ones too
	_, err = fmt.Fprintln(conn, "ping")
	fmt.Println(errors.Is(err, net.ErrClosed))
	// Output: true
}

// Keys that a file leaves out keep their defaults.
func ExampleLoadConfig() {
	dir, err := os.MkdirTemp("", "berth")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "config.toml")
	err = os.WriteFile(path, []byte(`
idle_timeout = "5m"

[peers."cache"]
addrs = ["127.0.0.1:6379"]
max = 16
`), 0o600)
	if err != nil {
		log.Fatal(err)
	}

	cfg, err := loop.LoadConfig(path)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(cfg.MaxConnections, cfg.IdleTimeout, cfg.Peers["cache"].Max)
	// Output: 200 5m0s 16
}

// A checkout that times out says what it was waiting for.
func ExampleLoop_Checkout() {
	peer, stopServer := exampleServer()
	defer stopServer()
	cfg := loop.DefaultConfig()
	cfg.MaxPerPeer = 1
	ctx, l, stop := examplePool(cfg)
	defer stop()

	held, err := l.Checkout(ctx, peer)
	if err != nil {
		log.Fatal(err)
	}
	defer held.Release()

	brief, cancel := context.WithTimeout(ctx, 250*time.Millisecond)
	defer cancel()
	_, err = l.Checkout(brief, peer)
	if failure, ok := errors.AsType[*loop.CheckoutError](err); ok {
		fmt.Println(errors.Is(err, loop.ErrTimeout), failure.Stage)
	}
	// Output: true peer_limit
}

// The pool remembers a contact, so later checkouts need only the peer's name.
func ExampleLoop_Connect() {
	addr, stopServer := exampleServer()
	defer stopServer()
	ctx, l, stop := examplePool(loop.DefaultConfig())
	defer stop()

	conn, err := l.Connect(ctx, "shard-7", loop.Contact{Addrs: []string{addr}})
	if err != nil {
		log.Fatal(err)
	}
	conn.Close()

	if conn, err = l.Checkout(ctx, "shard-7"); err != nil {
		log.Fatal(err)
	}
	defer conn.Release()
	fmt.Println(conn.Peer(), conn.ID())
	// Output: shard-7 2
}

// One goroutine fans out to many more peers than the pool has slots.
func ExampleLoop_Requests() {
	var peers []string
	for range 20 {
		peer, stopServer := exampleServer()
		defer stopServer()
		peers = append(peers, peer)
	}
	cfg := loop.DefaultConfig()
	cfg.MaxConnections = 4
	ctx, l, stop := examplePool(cfg)
	defer stop()

	results := make(chan loop.Result) // of any size
	for _, peer := range peers {
		select {
		case l.Requests() <- loop.Request{Peer: peer, Context: ctx, Reply: results}:
		case <-l.Done():
			return
		}
	}
	greeted := 0
	for range peers {
		select {
		case result := <-results: // in the order in which they connect or fail
			if result.Err != nil {
				log.Print(result.Peer, ": ", result.Err)
				continue
			}
			result.Conn.SetDeadline(time.Now().Add(time.Minute))
			fmt.Fprintln(result.Conn, "hello,", result.Peer)
			if _, err := bufio.NewReader(result.Conn).ReadString('\n'); err == nil {
				greeted++
			}
			result.Conn.Release() // after an I/O error this closes it
		case <-l.Done():
			return
		}
	}
	fmt.Println(greeted, "peers answered through", cfg.MaxConnections, "slots")
	// Output: 20 peers answered through 4 slots
}

func ExampleLoop_Adopt() {
	addr, stopServer := exampleServer()
	defer stopServer()
	ctx, l, stop := examplePool(loop.DefaultConfig())
	defer stop()

	madeElsewhere, err := net.Dial("tcp", addr)
	if err != nil {
		log.Fatal(err)
	}
	if err := l.Adopt(ctx, loop.Link{Conn: madeElsewhere, Peer: "node-b", Kind: loop.HolePunched}); err != nil {
		madeElsewhere.Close()
		log.Fatal(err)
	}

	conn, err := l.Checkout(ctx, "node-b")
	if err != nil {
		log.Fatal(err)
	}
	defer conn.Release()
	fmt.Println(conn.Kind())
	// Output: punched
}

func ExampleWithResolver() {
	addr, stopServer := exampleServer()
	defer stopServer()
	directory := map[string]string{"node-b": addr}
	ctx, l, stop := examplePool(loop.DefaultConfig(),
		loop.WithResolver(func(_ context.Context, peer string) (loop.Contact, error) {
			if addr, known := directory[peer]; known {
				return loop.Contact{Addrs: []string{addr}}, nil
			}
			return loop.Contact{}, loop.Permanent(errors.New("not in the directory"))
		}))
	defer stop()

	for _, peer := range []string{"node-b", "node-c"} {
		conn, err := l.Checkout(ctx, peer)
		if fmt.Println(peer, err == nil); err == nil {
			conn.Release()
		}
	}
	// Output:
	// node-b true
	// node-c false
}

// A handshake runs once per connection, and can leave a session on it.
func ExampleWithHandshake() {
	peer, stopServer := exampleServer()
	defer stopServer()
	ctx, l, stop := examplePool(loop.DefaultConfig(),
		loop.WithHandshake(func(_ context.Context, link loop.Link) (loop.Link, error) {
			reader := bufio.NewReader(link.Conn)
			fmt.Fprintln(link.Conn, "hello")
			greeting, err := reader.ReadString('\n')
			fmt.Print(greeting)
			link.Value = reader
			return link, err
		}))
	defer stop()

	for _, line := range []string{"one", "two"} {
		conn, err := l.Checkout(ctx, peer)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Fprintln(conn, line)
		reply, _ := conn.Value().(*bufio.Reader).ReadString('\n')
		fmt.Print(reply)
		conn.Release() // after an I/O error this closes the connection
	}
	// Output:
	// hello
	// one
	// two
}

// Leases read and write through whatever the handshake wraps the socket in.
func ExampleWithHandshake_tls() {
	server := httptest.NewTLSServer(http.NotFoundHandler())
	defer server.Close()
	roots := x509.NewCertPool()
	roots.AddCert(server.Certificate())
	ctx, l, stop := examplePool(loop.DefaultConfig(),
		loop.WithHandshake(func(ctx context.Context, link loop.Link) (loop.Link, error) {
			host, _, _ := net.SplitHostPort(link.Peer)
			secure := tls.Client(link.Conn, &tls.Config{ServerName: host, RootCAs: roots})
			link.Conn = secure
			err := secure.HandshakeContext(ctx)
			if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
				err = loop.Permanent(err) // a retry would meet the same certificate
			}
			return link, err
		}))
	defer stop()

	conn, err := l.Checkout(ctx, server.Listener.Addr().String())
	if err != nil {
		log.Fatal(err)
	}
	defer conn.Close()
	fmt.Fprint(conn, "GET / HTTP/1.0\r\n\r\n")
	status, _, _ := bufio.NewReader(conn).ReadLine()
	fmt.Printf("%s\n", status)
	// Output: HTTP/1.0 404 Not Found
}

// Accepted connections wait in the pool, with no goroutine, until they have data.
func ExampleLoop_Listen() {
	ctx, l, stop := examplePool(loop.DefaultConfig())
	defer stop()
	listener, err := l.Listen(ctx, loop.Contact{
		LocalAddr: "127.0.0.1:0",
		Handshake: func(_ context.Context, link loop.Link) (loop.Link, error) {
			link.Value = bufio.NewReader(link.Conn)
			return link, nil
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer listener.Close()

	heard := make(chan string)
	serve := func(conn *loop.Conn) {
		defer conn.Close()
		conn.SetReadDeadline(time.Now().Add(10 * time.Second))
		if line, err := conn.Value().(*bufio.Reader).ReadSlice('\n'); err == nil {
			heard <- string(line)
			conn.Release() // it is delivered again if more has come
		}
	}
	go func() {
		for {
			select {
			case conn := <-l.Incoming():
				go serve(conn)
			case <-l.Done():
				return
			}
		}
	}()

	visitor, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		log.Fatal(err)
	}
	defer visitor.Close()
	fmt.Fprint(visitor, "hello\nagain\n")
	fmt.Print(<-heard, <-heard)
	// Output:
	// hello
	// again
}

// A client with a pool of its own draws on the same cap. The loop cannot evict what such
// a client keeps idle, so limit that. For HTTP, package httppool needs no such limit.
func ExampleLoop_DialContext() {
	cfg := loop.DefaultConfig()
	cfg.MaxConnections = 4
	_, l, stop := examplePool(cfg)
	defer stop()

	client := &http.Client{Timeout: time.Minute, Transport: &http.Transport{
		DialContext:  l.DialContext,
		MaxIdleConns: cfg.MaxConnections / 2,
	}}
	const hosts = 10
	for range hosts {
		server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
		defer server.Close()
		response, err := client.Get(server.URL)
		if err != nil {
			log.Fatal(err)
		}
		response.Body.Close()
	}
	fmt.Println(hosts, "hosts through", cfg.MaxConnections, "slots")
	// Output: 10 hosts through 4 slots
}

// A server with a goroutine for each client parks it between requests, so that it can be evicted.
func ExampleLoop_ListenContext() {
	ctx, l, stop := examplePool(loop.DefaultConfig())
	defer stop()
	listener, err := l.ListenContext(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	serve := func(conn net.Conn) {
		defer conn.Close()
		c := conn.(interface {
			Park()
			Unpark() bool
			Crowded() bool
		})
		requests := bufio.NewReader(conn)
		for last := false; !last; {
			if requests.Buffered() == 0 {
				c.Park()
			}
			request, err := requests.ReadSlice('\n') // fails if the connection is evicted
			if err != nil || !c.Unpark() {
				return
			}
			last = c.Crowded() // slots are short, so tell the client that this answer is the last
			fmt.Fprintf(conn, "last=%t %s", last, request)
		}
	}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go serve(conn)
		}
	}()

	reply, _ := ask(ctx, l, listener.Addr().String(), "hello")
	fmt.Print(reply)
	// Output: last=false hello
}

func ExampleLoop_Snapshot() {
	addr, stopServer := exampleServer()
	defer stopServer()
	ctx, l, stop := examplePool(loop.DefaultConfig())
	defer stop()
	for _, peer := range []string{"db-1", "cache"} {
		conn, err := l.Connect(ctx, peer, loop.Contact{Addrs: []string{addr}})
		if err != nil {
			log.Fatal(err)
		}
		defer conn.Release()
	}

	s, err := l.Snapshot(ctx, loop.SnapshotOptions{
		Filter: func(p loop.PeerSnapshot) bool { return strings.HasPrefix(p.Name, "db-") },
		Order:  loop.ByLeaseAge,
		Top:    10,
	})
	if err != nil {
		log.Fatal(err)
	}
	for _, p := range s.Peers {
		fmt.Println(p.Name, p.Leased)
	}
	// Output: db-1 1
}

func ExampleWithWaitHook() {
	peer, stopServer := exampleServer()
	defer stopServer()
	ctx, l, stop := examplePool(loop.DefaultConfig(), loop.WithWaitHook(func(_ context.Context, w loop.Wait) {
		fmt.Println("waited for a connection; error:", w.Err)
	}))
	defer stop()

	ask(ctx, l, peer, "this one waits for a dial")
	ask(ctx, l, peer, "this one does not")
	// Output: waited for a connection; error: <nil>
}

// Two peers share one slot.
func ExampleLoop_Stats() {
	addr, stopServer := exampleServer()
	defer stopServer()
	cfg := loop.DefaultConfig()
	cfg.MaxConnections = 1
	ctx, l, stop := examplePool(cfg)
	defer stop()

	for _, peer := range []string{"a", "b", "b"} {
		conn, err := l.Connect(ctx, peer, loop.Contact{Addrs: []string{addr}})
		if err != nil {
			log.Fatal(err)
		}
		conn.Release()
	}

	stats, err := l.Stats(ctx)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%d checkouts, %d dials, %d evicted\n", stats.Checkouts, stats.Dials, stats.EvictedDirect)
	a, err := l.PeerStats(ctx, "a")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("a: %d open, contact kept: %t\n", a.Open, a.HasContact)
	// Output:
	// 3 checkouts, 2 dials, 1 evicted
	// a: 0 open, contact kept: true
}

func ExampleWithEvents() {
	peer, stopServer := exampleServer()
	defer stopServer()
	events := make(chan loop.Event, 64) // what does not fit is dropped
	ctx, l, stop := examplePool(loop.DefaultConfig(), loop.WithEvents(events))
	defer stop()

	conn, err := l.Checkout(ctx, peer)
	if err != nil {
		log.Fatal(err)
	}
	conn.Close()

	for event := range events {
		if event.Type == loop.EventConnClosed {
			fmt.Println("connection", event.ConnID, event.Reason)
			break
		}
	}
	// Output: connection 1 discarded
}

func ExampleLoop_Clear() {
	peer, stopServer := exampleServer()
	defer stopServer()
	ctx, l, stop := examplePool(loop.DefaultConfig())
	defer stop()

	if err := l.Clear(ctx, peer, loop.ClearOptions{Pause: true}); err != nil {
		log.Fatal(err)
	}
	_, err := l.Checkout(ctx, peer)
	fmt.Println(errors.Is(err, loop.ErrPaused))

	if err := l.Resume(ctx, peer); err != nil {
		log.Fatal(err)
	}
	conn, err := l.Checkout(ctx, peer)
	if err != nil {
		log.Fatal(err)
	}
	defer conn.Release()
	fmt.Println(conn.ID())
	// Output:
	// true
	// 1
}

// A peer's minimum is opened ahead of any checkout.
func ExampleLoop_SetPeer() {
	addr, stopServer := exampleServer()
	defer stopServer()
	events := make(chan loop.Event, 64)
	ctx, l, stop := examplePool(loop.DefaultConfig(), loop.WithEvents(events))
	defer stop()

	if err := l.SetPeer(ctx, "primary", loop.PeerConfig{Addrs: []string{addr}, Min: 1, Pinned: true}); err != nil {
		log.Fatal(err)
	}
	for event := range events {
		if fmt.Println(event.Type, event.Peer); event.Type == loop.EventConnReady {
			break
		}
	}
	// Output:
	// peer_set primary
	// conn_created primary
	// conn_ready primary
}

func ExampleLoop_Reconfigure() {
	ctx, l, stop := examplePool(loop.DefaultConfig())
	defer stop()

	cfg, err := loop.LoadConfig("../config.toml")
	if err != nil {
		log.Fatal(err)
	}
	cfg.MaxConnections = 100
	if err := l.Reconfigure(ctx, cfg); err != nil {
		log.Fatal(err)
	}
	stats, err := l.Stats(ctx)
	fmt.Println(stats.MaxConnections, err)
	// Output: 100 <nil>
}

// Drain lets leases finish before Run's context ends and closes them.
func ExampleLoop_Drain() {
	peer, stopServer := exampleServer()
	defer stopServer()
	ctx, l, stop := examplePool(loop.DefaultConfig())
	defer stop()

	conn, err := l.Checkout(ctx, peer)
	if err != nil {
		log.Fatal(err)
	}
	go conn.Release()

	grace, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	fmt.Println(l.Drain(grace))
	_, err = l.Checkout(ctx, peer)
	fmt.Println(errors.Is(err, loop.ErrClosed))
	// Output:
	// <nil>
	// true
}
