// Package natlab tests hole punching and keep-alive through real NATs, which it
// builds in Linux network namespaces. It needs iproute2 and nftables, and either
// root or unprivileged user namespaces:
//
//	go test -tags natlab ./bench/natlab
//
// Each test has a network of its own:
//
//	a 10.0.1.2 - ra 198.51.100.1 -+
//	                              wan (bridge) - rv 198.51.100.10
//	b 10.0.2.2 - rb 198.51.100.2 -+
package natlab
