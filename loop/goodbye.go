package loop

import "time"

// halfClose starts the goodbye of a watched connection. It reports whether the other
// end has acknowledged everything that was written.
func (c *leaseView) halfClose() bool {
	s, stop := c.socket, c.loop.stopping
	if wire, ok := c.wire.(interface{ CloseWrite() error }); ok {
		done := make(chan struct{})
		go runHook("CloseWrite", wire.CloseWrite, func(error) { close(done) })
		select {
		case <-done:
		case <-time.After(wrapperGrace):
			// What CloseWrite sends may be waiting for room behind earlier data.
			s.Flush(stop, false)
		}
	}
	// TLS only sends an alert, which the other end's poller cannot tell from data.
	_ = s.Shutdown() // fails only after a reset, which the poller reports
	return s.Flush(stop, false)
}
