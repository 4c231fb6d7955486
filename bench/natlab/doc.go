// Package natlab tests hole punching and keep-alive through real NATs, which it
// builds in Linux network namespaces. It needs iproute2 and nftables, and either
// root or unprivileged user namespaces:
//
//	go test -tags natlab ./bench/natlab
//
// Each test has a network of its own, in which wan is a router, and the link to rb
// can delay and lose packets:
//
//	a 10.0.1.2 - ra 198.51.100.1 -+- rv 198.51.100.10
//	                             wan
//	b 10.0.2.2 - rb 203.0.113.2 ==+
package natlab
