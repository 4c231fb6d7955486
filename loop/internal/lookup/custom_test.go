package lookup

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"testing"
)

var one = Limits{Calls: 1, CCalls: 1}

// muteResolver's name server never answers. sockets gets the far end of each query.
func muteResolver() (r *net.Resolver, sockets chan net.Conn) {
	sockets = make(chan net.Conn, 64)
	return &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		near, far := net.Pipe()
		sockets <- far
		return near, nil
	}}, sockets
}

// ask starts a look-up.
func ask(ctx context.Context, c Client) <-chan error {
	done := make(chan error, 1)
	go func() {
		_, err := c.Host(ctx, "ip4", "db.berth.test.")
		done <- err
	}()
	return done
}

func TestResolversOwnMethodIsRecognised(t *testing.T) {
	r := new(net.Resolver)
	if got := resolverOf(r.LookupNetIP); got != r {
		t.Fatalf("got %p, want %p: Go has changed the name or the layout of a method value", got, r)
	}
}

func TestCancelledResolverReturnsAtOnce(t *testing.T) {
	r, sockets := muteResolver()
	ctx, cancel := context.WithCancel(t.Context())
	done := ask(ctx, Client{}.With(r.LookupNetIP, one))
	<-sockets
	if cancel(); !errors.Is(<-done, context.Canceled) {
		t.Fatal("the look-up outlived its context")
	}
}

func TestWrappedResolverKeepsItsPermitUntilItsSocketsClose(t *testing.T) {
	r, sockets := muteResolver()
	ctx, cancel := context.WithCancel(t.Context())
	done := ask(ctx, Client{}.With(func(ctx context.Context, family, host string) ([]netip.Addr, error) {
		return r.LookupNetIP(ctx, family, host)
	}, one))
	first := <-sockets
	cancel()
	for first.Close(); ; {
		select {
		case socket := <-sockets:
			socket.Close()
		case err := <-done:
			if errors.Is(err, context.Canceled) {
				t.Fatal("the look-up returned before its queries had ended")
			}
			return
		}
	}
}

func TestOtherFunctionsAreCancelled(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	err := <-ask(ctx, Client{}.With(func(ctx context.Context, _, _ string) ([]netip.Addr, error) {
		cancel()
		<-ctx.Done()
		return nil, ctx.Err()
	}, one))
	if !errors.Is(err, context.Canceled) {
		t.Fatal(err)
	}
}
