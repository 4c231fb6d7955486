//go:build !linux

package servers

import "syscall"

// haltWithParent needs Linux. Elsewhere only Stop ends a server.
func haltWithParent(*syscall.SysProcAttr, syscall.Signal) {}
