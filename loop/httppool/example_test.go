package httppool_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/url"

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
	for range 3 {
		printBody(client.Get(server.URL))
	}
	stats, _ := l.Stats(ctx)
	fmt.Println("dials:", stats.Dials)
	// Output:
	// HTTP/1.1 hello
	// HTTP/1.1 hello
	// HTTP/1.1 hello
	// dials: 1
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

	server := &http.Server{Addr: "127.0.0.1:8080", Handler: http.NotFoundHandler()}
	if err := httppool.ListenAndServe(l, server); err != http.ErrServerClosed {
		log.Fatal(err)
	}
}
