package netpoll

import "golang.org/x/sys/unix"

const tcpKeepIdle, tcpKeepInterval, tcpKeepCount = unix.TCP_KEEPALIVE, unix.TCP_KEEPINTVL, unix.TCP_KEEPCNT
