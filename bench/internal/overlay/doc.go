// Package overlay tests a network in which every node is a loop, is full, and is far
// from the others. It accounts for every message. It needs Linux, iproute2, and either
// root or unprivileged user namespaces:
//
//	go test -tags natlab ./bench/internal/overlay
//	go test -tags natlab ./bench/internal/overlay -run Soak -v -soak 10m -timeout 0
package overlay
