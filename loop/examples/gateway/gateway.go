package main

import (
	"context"
	"net/http"
	"net/http/httputil"
	"strings"
	"time"

	"github.com/berth/berth/loop"
	"github.com/berth/berth/loop/httppool"
)

// requestTimeout covers the wait for a slot too, which tells the pool who can still finish.
const requestTimeout = 30 * time.Second

// newGateway returns a server that sends /NAME/PATH to /PATH at the back end of that
// name. backends gives each one's host and port. Give it to httppool.ListenAndServe
// or httppool.Serve, and its clients share l's cap, which is slots, with the back ends.
func newGateway(l *loop.Loop, slots int, backends map[string]string) *http.Server {
	proxy := &httputil.ReverseProxy{
		Transport: httppool.NewTransport(l, httppool.WithProxy(nil)),
		Rewrite: func(r *httputil.ProxyRequest) {
			name := r.In.PathValue("name")
			r.Out.URL.Scheme, r.Out.URL.Host, r.Out.Host = "http", backends[name], ""
			r.Out.URL.Path = strings.TrimPrefix(r.In.URL.Path, "/"+name)
			r.Out.URL.RawPath = strings.TrimPrefix(r.In.URL.RawPath, "/"+name)
			r.SetXForwarded()
		},
	}
	routes := http.NewServeMux()
	routes.HandleFunc("/{name}/", func(w http.ResponseWriter, r *http.Request) {
		if backends[r.PathValue("name")] == "" {
			http.Error(w, "there is no back end of that name", http.StatusNotFound)
			return
		}
		ctx, cancel := context.WithTimeout(r.Context(), requestTimeout)
		defer cancel()
		proxy.ServeHTTP(w, r.WithContext(ctx))
	})
	return &http.Server{Handler: shed(routes, max(slots*45/100, 1))}
}

// shed answers at once with 503 while next has limit requests. Otherwise the excess would
// wait in the kernel's queue until its callers had left, and no request would finish in time.
// Clients may hold half of the slots, and limit must leave a few of those to refuse with.
func shed(next http.Handler, limit int) http.Handler {
	places := make(chan struct{}, limit)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		select {
		case places <- struct{}{}:
			defer func() { <-places }()
			next.ServeHTTP(w, r)
		default:
			w.Header().Set("Connection", "close")
			http.Error(w, "overloaded; try again", http.StatusServiceUnavailable)
		}
	})
}
