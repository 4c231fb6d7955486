// Package program soaks a whole program on one small cap: a server, every adapter, nested
// requests, streams, and hosts that hang. It needs PostgreSQL, Redis and MongoDB installed.
//
//	go test -C bench/program -v -phase 1m
package program
