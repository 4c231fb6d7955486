package main

import (
	"net"
	"net/http"
	"time"

	"github.com/berth/berth/loop"
	"github.com/berth/berth/loop/inspect"
)

const (
	// pageConns bounds the page's connections, which count as the process's descriptors.
	pageConns = 4
	// pageTimeout takes a connection back from a browser that opened it ahead of need.
	pageTimeout     = 2 * time.Second
	inspectDuration = time.Minute
)

// A pageServer serves the page of -inspect. It is its own listener, which accepts
// only while it has room.
type pageServer struct {
	net.Listener
	server http.Server
	open   chan struct{}
}

func listenForPage(addr string) (*pageServer, error) {
	ln, err := net.Listen("tcp", addr)
	if err != nil {
		return nil, err
	}
	p := &pageServer{Listener: ln, open: make(chan struct{}, pageConns)}
	p.server.ReadTimeout = pageTimeout
	p.server.SetKeepAlivesEnabled(false)
	p.server.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateClosed {
			<-p.open
		}
	}
	return p, nil
}

func (p *pageServer) Accept() (net.Conn, error) {
	p.open <- struct{}{}
	conn, err := p.Listener.Accept()
	if err != nil {
		<-p.open
	}
	return conn, err
}

func (p *pageServer) serve(l *loop.Loop) {
	p.server.Handler = inspect.Handler(l)
	_ = p.server.Serve(p) // it ends with close
}

func (p *pageServer) close() { p.server.Close() }
