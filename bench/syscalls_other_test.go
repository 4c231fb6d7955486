//go:build !linux

package bench

// System calls are counted with Linux's ptrace, so elsewhere no child is traced.
func runIfTraced() {}
