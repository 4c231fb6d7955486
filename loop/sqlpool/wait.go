package sqlpool

import (
	"context"
	"time"
)

// untilClosed is a caller's context that also ends when its database closes. It
// joins the two only when Done is called, which spares a checkout that need not
// wait. So it is for one goroutine, as a checkout's context is.
type untilClosed struct {
	context.Context
	open   context.Context
	cancel context.CancelFunc
	unlink func() bool
}

func (c *untilClosed) Done() <-chan struct{} {
	if c.cancel == nil {
		c.Context, c.cancel = context.WithCancel(c.Context)
		c.unlink = context.AfterFunc(c.open, c.cancel)
	}
	return c.Context.Done()
}

func (c *untilClosed) end() {
	if c.cancel != nil {
		c.unlink()
		c.cancel()
	}
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}

var origin = time.Now()

// now reads only the monotonic clock, which is quicker than time.Now.
func now() time.Duration { return time.Since(origin) }
