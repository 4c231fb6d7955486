package loop_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"syscall"

	"github.com/berth/berth/loop"
)

// A webhook sender takes its addresses from strangers. The guard sees each address
// after the look-up, so a host name cannot be used to get around it. Add the ranges
// that are internal to your own network, such as 100.64.0.0/10 or a NAT64 prefix.
func ExampleWithControl() {
	errNotPublic := errors.New("not a public address")
	guard := func(_ context.Context, _, address string, _ syscall.RawConn) error {
		// The path of a Unix socket does not parse, and is refused too.
		remote, err := netip.ParseAddrPort(address)
		if ip := remote.Addr(); err != nil || !ip.IsGlobalUnicast() || ip.IsPrivate() {
			return errNotPublic
		}
		return nil
	}
	ctx, l, stop := examplePool(loop.DefaultConfig(), loop.WithControl(guard))
	defer stop()

	internal := httptest.NewServer(http.NotFoundHandler())
	defer internal.Close()
	_, err := l.Checkout(ctx, internal.Listener.Addr().String())
	fmt.Println("refused:", errors.Is(err, errNotPublic))
	// Output: refused: true
}

// A client that makes its own connection, as a database driver does.
type exampleClient struct{ conn net.Conn }

func (c *exampleClient) Close(context.Context) error {
	fmt.Println("goodbye")
	return c.conn.Close()
}

// With Dial and a Session, the pool reuses and evicts what a client library makes. Given
// the pool's DialContext, the library's socket is guarded and watched too, in the same slot.
func ExampleSession() {
	ctx, l, stop := examplePool(loop.DefaultConfig())
	defer stop()
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()

	contact := loop.Contact{Dial: func(ctx context.Context) (loop.Link, error) {
		conn, err := l.DialContext(ctx, "tcp", server.Listener.Addr().String())
		client := &exampleClient{conn}
		return loop.Link{Session: client, Value: client}, err
	}}
	for range 2 {
		lease, err := l.Connect(ctx, "db", contact)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Printf("%T, reused: %v\n", lease.Value(), lease.Reused())
		lease.Release()
	}
	// Output:
	// *loop_test.exampleClient, reused: false
	// *loop_test.exampleClient, reused: true
	// goodbye
}
