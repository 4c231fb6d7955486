//go:build !linux

package ports

import "time"

func (System) RoundTrip(int) time.Duration { return 0 }

func (System) IgnoreResets(int, bool) {}
