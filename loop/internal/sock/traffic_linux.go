package sock

import (
	"time"

	"golang.org/x/sys/unix"
)

// kernelTick is the coarsest clock that Linux keeps TCP's times by.
const kernelTick = 10 * time.Millisecond

// ReceivedWithin asks the kernel whether data has surely arrived in the last d. That
// shows the traffic of an adopted connection, whose reads do not pass through s.
func (s *Socket) ReceivedWithin(d time.Duration) (received bool) {
	s.Control(func(fd int) {
		info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
		received = err == nil && time.Duration(info.Last_data_recv)*time.Millisecond+kernelTick < d
	})
	return received
}
