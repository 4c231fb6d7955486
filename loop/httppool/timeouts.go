package httppool

import (
	"math"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/berth/berth/loop"
)

// The states of a headerClock.
const (
	headerAwaited uint32 = iota
	headerSettled
	headerLate
)

// A headerClock applies ResponseHeaderTimeout to an HTTP/1.1 request. An upload
// starts it, perhaps after the header has come. A nil clock never runs out.
type headerClock struct {
	limit time.Duration
	timer *time.Timer
	state atomic.Uint32
}

func newHeaderClock(limit time.Duration, interrupt func()) *headerClock {
	c := &headerClock{limit: limit}
	c.timer = time.AfterFunc(math.MaxInt64, func() {
		if c.state.CompareAndSwap(headerAwaited, headerLate) {
			interrupt()
		}
	})
	return c
}

func (c *headerClock) start() {
	if c != nil && c.state.Load() == headerAwaited {
		c.timer.Reset(c.limit)
	}
}

func (c *headerClock) stop() {
	if c != nil {
		c.state.CompareAndSwap(headerAwaited, headerSettled)
		c.timer.Stop()
	}
}

func (c *headerClock) ranOut() bool { return c != nil && c.state.Load() == headerLate }

// keepAliveMargin is how long before the server's own idle timeout a connection
// is retired, so that no request crosses the server's hang-up on the way.
const keepAliveMargin = time.Second

// heedKeepAlive applies a response's Keep-Alive field, such as "timeout=5, max=99".
// It reports false if the server will take no further request.
func (r *route) heedKeepAlive(lease *loop.Conn, s *session, h http.Header) bool {
	for _, hint := range h["Keep-Alive"] {
		for parameter := range strings.SplitSeq(hint, ",") {
			name, digits, _ := strings.Cut(strings.TrimSpace(parameter), "=")
			n, err := strconv.ParseUint(strings.Trim(digits, `"`), 10, 31)
			isTimeout := strings.EqualFold(name, "timeout")
			switch timeout := time.Duration(n) * time.Second; {
			case err != nil:
			case n == 0 && (isTimeout || strings.EqualFold(name, "max")):
				return false
			case isTimeout && timeout != s.serverTimeout:
				s.serverTimeout = timeout
				timeout -= min(keepAliveMargin, timeout/2)
				if own := r.settings.IdleConnTimeout; own > 0 {
					timeout = min(timeout, own)
				}
				lease.SetIdleTimeout(timeout)
			}
		}
	}
	return true
}
