package sqlpool

import (
	"context"
	"net"
	"time"

	"github.com/berth/berth/loop"
)

// A Dialer is [loop.Loop.DialContext] for a PostgreSQL driver. Those cancel a query over a
// second connection, which needs a slot while the query still holds its own.
// It has the methods that lib/pq asks of a dialer.
type Dialer struct{ loop *loop.Loop }

// NewDialer returns a Dialer for l. From then on, databases leave about a tenth of l's
// slots, and at least one, for other connections such as cancel requests.
func NewDialer(l *loop.Loop) Dialer {
	l.DeclareClass("default") // the class of DialContext's own connections
	return Dialer{l}
}

// DialContext is [loop.Loop.DialContext].
func (d Dialer) DialContext(ctx context.Context, network, addr string) (net.Conn, error) {
	return d.loop.DialContext(ctx, network, addr)
}

// Dial is DialContext with no context, so its connection always takes a slot of its own.
func (d Dialer) Dial(network, addr string) (net.Conn, error) {
	return d.DialContext(context.Background(), network, addr)
}

// DialTimeout is Dial with a time limit.
func (d Dialer) DialTimeout(network, addr string, timeout time.Duration) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	return d.DialContext(ctx, network, addr)
}
