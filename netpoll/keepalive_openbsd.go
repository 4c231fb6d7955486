package netpoll

// OpenBSD has no such options: its keep-alive timing is system-wide.
const tcpKeepIdle, tcpKeepInterval, tcpKeepCount = 0, 0, 0
