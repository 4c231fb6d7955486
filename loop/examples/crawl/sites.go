package main

import (
	"context"
	"fmt"
	"net"
	"net/http"
)

const sites, pagesPerSite = 20, 3

// serveSites runs loopback sites until ctx ends, and returns the URLs of their
// pages. There are more sites than the default cap has room for.
func serveSites(ctx context.Context) (urls []string, err error) {
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		fmt.Fprintf(w, "This is %s on %s.\n", req.URL.Path, req.Host)
	})}
	context.AfterFunc(ctx, func() { server.Close() })
	for range sites {
		ln, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		go server.Serve(ln)
		for page := range pagesPerSite {
			urls = append(urls, fmt.Sprintf("http://%s/page/%d", ln.Addr(), page+1))
		}
	}
	return urls, nil
}
