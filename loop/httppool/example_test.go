package httppool_test

import (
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
	"net/netip"
	"net/url"
	"syscall"
	"time"

	"github.com/berth/berth/loop"
	"github.com/berth/berth/loop/httppool"
)

func ExampleNewClient() {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, "hello")
	}))
	defer server.Close()

	l, err := loop.New(loop.DefaultConfig())
	if err != nil {
		log.Fatal(err)
	}
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	go l.Run(ctx)

	client := httppool.NewClient(l)
	client.Timeout = 30 * time.Second // includes the wait for a connection

	resp, err := client.Get(server.URL)
	if err != nil {
		log.Fatal(err)
	}
	defer resp.Body.Close() // gives the connection back

	printBody(resp, nil)
	printBody(client.Get(server.URL))
	stats, _ := l.Stats(ctx)
	fmt.Println("dials:", stats.Dials)
	// Output:
	// HTTP/1.1 hello
	// HTTP/1.1 hello
	// dials: 1
}

var errNotPublic = errors.New("not a public address")

func guard(_ context.Context, _, address string, _ syscall.RawConn) error {
	remote, err := netip.ParseAddrPort(address)
	if ip := remote.Addr(); err != nil || !ip.IsGlobalUnicast() || ip.IsPrivate() {
		return errNotPublic // add your own internal ranges, such as 100.64.0.0/10
	}
	return nil
}

// The loop's own guard, loop.WithControl, sees every dial. This one keeps a single client
// from private addresses, on a loop whose databases have them.
func ExampleWithSettings_guard() {
	internal := httptest.NewServer(http.NotFoundHandler())
	defer internal.Close()
	l, stop := runLoop()
	defer stop()

	dialer := &net.Dialer{ControlContext: guard}
	settings := &http.Transport{DialContext: dialer.DialContext, ForceAttemptHTTP2: true}
	webhooks := httppool.NewClient(l, httppool.WithSettings(settings))

	printBody(httppool.NewClient(l).Get(internal.URL)) // leaves an idle connection
	_, err := webhooks.Get(internal.URL)
	fmt.Println("refused:", errors.Is(err, errNotPublic))
	// Output:
	// HTTP/1.1 404 page not found
	//
	// refused: true
}

func ExampleWithTLS() {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, "hello from a private CA")
	}))
	server.EnableHTTP2 = true
	server.StartTLS()
	defer server.Close()
	l, stop := runLoop()
	defer stop()

	roots := x509.NewCertPool()
	roots.AddCert(server.Certificate())
	client := httppool.NewClient(l, httppool.WithTLS(&tls.Config{RootCAs: roots}))
	printBody(client.Get(server.URL))
	// Output: HTTP/2.0 hello from a private CA
}

func ExampleWithProxy() {
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, "the proxy was asked for ", r.URL.Scheme, " ", r.URL.Path)
	}))
	defer proxy.Close()
	l, stop := runLoop()
	defer stop()

	through := http.ProxyURL(&url.URL{Scheme: "http", Host: proxy.Listener.Addr().String()})
	client := &http.Client{Transport: httppool.NewTransport(l, httppool.WithProxy(through))}
	printBody(client.Get(proxy.URL + "/page"))
	// Output: HTTP/1.1 the proxy was asked for http /page
}

func runLoop() (*loop.Loop, context.CancelFunc) {
	l, err := loop.New(loop.DefaultConfig())
	if err != nil {
		log.Fatal(err)
	}
	ctx, stop := context.WithCancel(context.Background())
	go l.Run(ctx)
	return l, stop
}

func printBody(resp *http.Response, err error) {
	if err != nil {
		log.Fatal(err)
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(resp.Proto, string(body))
}

func ExampleListenAndServe() {
	l, stop := runLoop()
	defer stop()
	handler := http.NotFoundHandler()

	server := &http.Server{Addr: "127.0.0.1:8080", Handler: handler}
	if err := httppool.ListenAndServe(l, server); err != http.ErrServerClosed {
		log.Fatal(err)
	}
}
