package sock

import (
	"math"
	"time"

	"golang.org/x/sys/unix"
)

// kernelTick is the coarsest clock that Linux keeps TCP's times by.
const kernelTick = 10 * time.Millisecond

// ReceivedWithin asks the kernel whether data has surely arrived in the last d. That
// shows the traffic of an adopted connection, whose reads do not pass through s.
func (s *Socket) ReceivedWithin(d time.Duration) bool {
	return s.within(d, func(info *unix.TCPInfo) uint32 {
		if info.Bytes_received == 0 { // the kernel then counts from the connect
			return math.MaxUint32
		}
		return info.Last_data_recv
	})
}

// TrafficWithin is ReceivedWithin for data in either direction.
func (s *Socket) TrafficWithin(d time.Duration) bool {
	return s.within(d, func(info *unix.TCPInfo) uint32 { return min(info.Last_data_recv, info.Last_data_sent) })
}

func (s *Socket) within(d time.Duration, millisecondsAgo func(*unix.TCPInfo) uint32) (yes bool) {
	s.Control(func(fd int) {
		info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
		yes = err == nil && time.Duration(millisecondsAgo(info))*time.Millisecond+kernelTick < d
	})
	return yes
}
