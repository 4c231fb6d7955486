package httppool

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"time"

	"github.com/berth/berth/loop"
	"github.com/berth/berth/loop/httppool/internal/nethttp"
)

type dialFunc = nethttp.DialFunc

//lint:file-ignore SA1019 Dial, DialTLS and Dialer.Cancel are deprecated, and still honoured

// defaultDialTimeout is http.DefaultTransport's, and a try's share of the default connect_timeout.
const defaultDialTimeout = 30 * time.Second

// prepareDial has the loop dial in place of an ordinary net.Dialer, such as
// http.DefaultTransport's. Otherwise the loop's guard would see an address only once it
// was connected, and the look-ups would escape their bound.
func (c *connector) prepareDial(l *loop.Loop) {
	if c.dialer = nethttp.DialerOf(c.settings); !isOrdinary(c.dialer) {
		return
	}
	if timeout := c.dialer.Timeout; timeout == 0 || timeout >= defaultDialTimeout {
		c.settings.DialContext, c.settings.Dial = nil, nil
	} else {
		c.settings.DialContext = dialWithin(l, timeout)
	}
}

// dialWithin returns l.DialContext, bounded by timeout.
func dialWithin(l *loop.Loop, timeout time.Duration) dialFunc {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		return l.DialContext(ctx, network, addr)
	}
}

// isOrdinary reports whether d does nothing that the loop cannot.
func isOrdinary(d *net.Dialer) bool {
	return d != nil && d.Control == nil && d.ControlContext == nil && d.Resolver == nil &&
		d.LocalAddr == nil && d.Deadline.IsZero() && d.Cancel == nil && !d.MultipathTCP()
}

func (r *route) usesTLSDial() bool  { return r.firstHopIsSecure() && nethttp.HasTLSDial(r.settings) }
func (r *route) usesDialFunc() bool { return r.usesTLSDial() || nethttp.HasPlainDial(r.settings) }

// hasSlot is the context key that marks a dial which the cap counts already.
type hasSlot struct{}

// dial is the route's [loop.Contact.Dial], which calls the user's function.
func (r *route) dial(ctx context.Context) (loop.Link, error) {
	to, configured := loop.ConfiguredContact(ctx)
	if !configured {
		to.Addrs = []string{r.firstHop}
	}
	dial, err := r.chooseDialFunc(to)
	if err != nil {
		return loop.Link{}, failTry(err, false)
	}
	conn, err := dialInTurn(context.WithValue(ctx, hasSlot{}, true), dial, cmp.Or(to.Network, "tcp"), to.Addrs)
	if err != nil {
		return loop.Link{}, failTry(r.blameProxy(err), ctx.Err() != nil || isRetryableDial(err))
	}
	link := loop.Link{Conn: pumpIfOpaque(conn)}
	if secured, ok := conn.(tlsConn); ok && r.usesTLSDial() {
		link.Value = secured
	}
	return link, nil
}

// chooseDialFunc returns the function that obeys both the transport and the peer's
// settings. Either may be a tunnel or a guard, so neither may be left out.
func (r *route) chooseDialFunc(to loop.Contact) (dialFunc, error) {
	field, dial := "DialContext", preferContext(r.settings.DialContext, r.settings.Dial)
	if r.usesTLSDial() {
		field, dial = "DialTLSContext", preferContext(r.settings.DialTLSContext, r.settings.DialTLS)
	}
	const conflict = "httppool: the peer's settings have a %s, which cannot be combined with the transport's %s; remove one"
	switch {
	case to.Dial != nil:
		return nil, fmt.Errorf(conflict, "Dial", field)
	case to.LocalAddr == "":
		return dial, nil
	case r.usesTLSDial() || r.dialer == nil || r.dialer.LocalAddr != nil:
		return nil, fmt.Errorf(conflict, "LocalAddr", field)
	}
	local, err := net.ResolveTCPAddr("tcp", to.LocalAddr)
	bound := *r.dialer
	bound.LocalAddr = local
	return bound.DialContext, err
}

func preferContext(dial dialFunc, legacy func(network, addr string) (net.Conn, error)) dialFunc {
	if dial != nil {
		return dial
	}
	return func(_ context.Context, network, addr string) (net.Conn, error) { return legacy(network, addr) }
}

// dialInTurn gives each address an equal share of the time that is left.
func dialInTurn(ctx context.Context, dial dialFunc, network string, addrs []string) (net.Conn, error) {
	for ; len(addrs) > 1; addrs = addrs[1:] {
		deadline, _ := ctx.Deadline()
		share, cancel := context.WithTimeout(ctx, time.Until(deadline)/time.Duration(len(addrs)))
		conn, err := dial(share, network, addrs[0])
		if cancel(); err == nil && conn != nil {
			return conn, nil
		}
	}
	conn, err := dial(ctx, network, addrs[0])
	if conn == nil && err == nil {
		err = fmt.Errorf("httppool: the transport's dial function returned (nil, nil) for %s", addrs[0])
	}
	return conn, err
}
