//go:build linux || freebsd || netbsd

package netpoll

import "golang.org/x/sys/unix"

const tcpKeepIdle, tcpKeepInterval, tcpKeepCount = unix.TCP_KEEPIDLE, unix.TCP_KEEPINTVL, unix.TCP_KEEPCNT
