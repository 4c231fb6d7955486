// Package bench holds the descriptor-limit stress as Go benchmarks:
//
//	go test -bench . ./bench
//
// Each runs under a limit of 256 descriptors, against echo servers in a child
// process, and fails if the kernel counts more sockets than the cap allows. The
// metric peak-fds is that count for the whole process.
package bench
