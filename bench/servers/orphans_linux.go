package servers

import "syscall"

// haltWithParent keeps a test that panics or times out from leaving servers behind.
func haltWithParent(attr *syscall.SysProcAttr, halt syscall.Signal) { attr.Pdeathsig = halt }
