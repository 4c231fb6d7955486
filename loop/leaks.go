package loop

import (
	"runtime"
	"slices"
	"strings"
)

// maxCallerDepth bounds the frames that SetCaller looks through.
const maxCallerDepth = 24

// SetCaller is for an adapter that checks out on its caller's behalf. It makes the
// Site of the lease's [EventLeak] the nearest line on the stack outside the given
// packages, which are import paths. Call it before sharing the lease with another
// goroutine. It costs nothing on a loop without events, a logger or LeakAfter.
func (c *Conn) SetCaller(skipPackages ...string) {
	l := c.conn.loop
	if l.events == nil && l.logger == nil && len(l.tracingLeaks) == 0 {
		return
	}
	var stack [maxCallerDepth]uintptr
	for _, site := range stack[:runtime.Callers(2, stack[:])] {
		// site is a return address, so the call is just before it.
		function := runtime.FuncForPC(site - 1).Name()
		if slices.ContainsFunc(skipPackages, func(path string) bool { return isInPackage(function, path) }) {
			continue
		}
		if c.site = site; c.tracked != nil {
			l.post(siteChange{c.tracked, site})
		}
		return
	}
}

func isInPackage(function, path string) bool {
	rest, ok := strings.CutPrefix(function, path)
	return ok && strings.HasPrefix(rest, ".")
}

// ReportLeak counts and reports the lease as leaked, whatever [Config.LeakAfter]
// is, unless it has ended or been reported by LeakAfter. It is for an adapter that
// finds that its caller has dropped a lease. The adapter must still end the lease.
func (c *Conn) ReportLeak() {
	if c.state.Load()&leaseEnded == 0 {
		c.conn.loop.post(leakReport{c.conn.pooled, c.tracked, c.site})
	}
}
