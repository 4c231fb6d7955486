package netpoll

import "golang.org/x/sys/unix"

// fionwrite is _IOR('f', 121, int) in sys/filio.h. Package unix lacks it.
const fionwrite = 0x40046679

func sendQueueLength(fd int) (int, error) { return unix.IoctlGetInt(fd, fionwrite) }

func queueLength(int) (n int, counted bool) { return 0, false }
