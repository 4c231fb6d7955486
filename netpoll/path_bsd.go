//go:build darwin || freebsd || netbsd || openbsd

package netpoll

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

func checkPath(int, time.Duration) PathState { return PathCovered }

func abort(int) error { return os.NewSyscallError("connect", unix.EOPNOTSUPP) }

func roundTrip(int) time.Duration { return 0 }
