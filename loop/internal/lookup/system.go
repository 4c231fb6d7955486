package lookup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"sync/atomic"
)

// askSystem works as a net.Resolver does, but accounts for its sockets, and
// tells a lack of descriptors from an unknown host.
//
// Package net chooses for each name between Go's resolver and the C library's, and
// does not say which. A C call cannot be stopped, and keeps its sockets. So every
// look-up starts with a permit for one. Go's resolver shows itself by dialling,
// which frees the permit; a C call keeps it until it really has returned.
func (c Client) askSystem(ctx context.Context, family, host string) ([]netip.Addr, error) {
	if err := c.cCalls.take(ctx, host); err != nil {
		return nil, err
	}
	call := &systemCall{ctx: ctx, permits: c.cCalls, model: cmp.Or(c.resolver, net.DefaultResolver), exhausted: make(chan error, 1)}
	resolver := &net.Resolver{PreferGo: call.model.PreferGo, StrictErrors: call.model.StrictErrors, Dial: call.dial}
	var ips []netip.Addr
	returned := make(chan error, 1)
	go func() {
		var err error
		// With a context that ends, this would return while the C call runs on.
		ips, err = resolver.LookupNetIP(context.WithoutCancel(ctx), family, host)
		call.freePermit()
		returned <- err
	}()
	select {
	case <-ctx.Done():
		return nil, cutShort(ctx, host, "no answer")
	case err := <-returned:
		if err != nil {
			return nil, call.explain(host, err)
		}
		return ips, nil
	}
}

// A systemCall is one look-up by the system's resolver.
type systemCall struct {
	ctx     context.Context
	model   *net.Resolver
	permits permits
	freed   atomic.Bool
	// exhausted holds the first error that says that no descriptor was left.
	exhausted chan error
}

func (s *systemCall) freePermit() {
	if !s.freed.Swap(true) {
		s.permits.giveBack()
	}
}

// dial opens the sockets of Go's resolver. They close when the look-up is cancelled,
// and no more are opened, which is what stops that resolver.
func (s *systemCall) dial(queryCtx context.Context, network, server string) (net.Conn, error) {
	s.freePermit()
	if err := s.ctx.Err(); err != nil {
		return nil, err
	}
	dial := s.model.Dial
	if dial == nil {
		dial = new(net.Dialer).DialContext
	}
	dialCtx, cancel := context.WithCancel(queryCtx)
	context.AfterFunc(s.ctx, cancel)
	conn, err := dial(dialCtx, network, server)
	if err != nil {
		s.note(err)
		return nil, err
	}
	context.AfterFunc(s.ctx, func() { conn.Close() })
	return conn, nil
}

func (s *systemCall) note(err error) {
	if OutOfDescriptors(err) {
		select {
		case s.exhausted <- err:
		default:
		}
	}
}

// explain returns the lack of descriptors that is behind err, or else err.
func (s *systemCall) explain(host string, err error) error {
	// The C library opens its own sockets, and does not say when it cannot.
	if spare, openErr := os.Open(os.DevNull); openErr == nil {
		spare.Close()
	} else {
		s.note(errors.Unwrap(openErr))
	}
	if len(s.exhausted) > 0 {
		return fmt.Errorf("lookup %s: %w", host, <-s.exhausted)
	}
	return err
}
