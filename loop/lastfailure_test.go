package loop_test

import (
	"context"
	"errors"
	"syscall"
	"testing"

	"github.com/berth/berth/loop"
)

func TestResolverLearnsWhichContactFailedAndOffersAnother(t *testing.T) {
	dead, alive := refusingAddr(t), echoServer(t).addr
	r := start(t, capped(8), loop.WithResolver(func(ctx context.Context, _ string) (loop.Contact, error) {
		if failed, err := loop.LastFailure(ctx); errors.Is(err, syscall.ECONNREFUSED) && failed.Addrs[0] == dead {
			return loop.Contact{Addrs: []string{alive}}, nil
		}
		return loop.Contact{Addrs: []string{dead}}, nil
	}))
	c := r.granted(r.send(loop.Request{Peer: "p"}))
	equal(t, "address", c.RemoteAddr().String(), alive)
	equal(t, "failed tries", r.stats().DialFailures, 1)

	_, err := loop.LastFailure(t.Context())
	equal(t, "outside a Resolver", err, nil)
}
