//go:build !linux

package sock

import "time"

// ReceivedWithin reports false: only Linux is asked when data last arrived.
func (s *Socket) ReceivedWithin(time.Duration) bool { return false }

// TrafficWithin reports false too.
func (s *Socket) TrafficWithin(time.Duration) bool { return false }
