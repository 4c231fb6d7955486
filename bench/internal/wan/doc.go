// Package wan makes links with delay and loss for tests, on Linux. The packets
// pass through TUN or TAP devices, so the kernel needs no netem. It needs iproute2,
// and either root or unprivileged user namespaces.
//
// A program first calls [Isolate], so that nothing it makes touches the machine's
// network. [Mirror] then puts a whole network of nodes in one process, and [Cable]
// joins two network segments.
package wan
