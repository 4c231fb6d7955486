//go:build !linux

package ports

import "time"

func (System) RoundTrip(int) time.Duration { return 0 }
