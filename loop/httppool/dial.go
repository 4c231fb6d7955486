package httppool

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/berth/berth/loop"
)

type dialFunc func(ctx context.Context, network, addr string) (net.Conn, error)

//lint:file-ignore SA1019 Dial and DialTLS are deprecated, and still honoured

func hasPlainDial(t *http.Transport) bool { return t.DialContext != nil || t.Dial != nil }
func hasTLSDial(t *http.Transport) bool   { return t.DialTLSContext != nil || t.DialTLS != nil }

func (r *route) usesTLSDial() bool  { return r.firstHopIsSecure() && hasTLSDial(r.settings) }
func (r *route) usesDialFunc() bool { return r.usesTLSDial() || hasPlainDial(r.settings) }

// dial returns the route's [loop.Contact.Dial], which calls the user's function.
func (r *route) dial(from loan) func(context.Context) (loop.Link, error) {
	return func(ctx context.Context) (loop.Link, error) {
		to, configured := loop.ConfiguredContact(ctx)
		if to.Dial != nil && !r.usesTLSDial() {
			link, err := to.Dial(ctx)
			if err == nil && link.Conn != nil {
				link.Conn = pumpIfOpaque(link.Conn)
			}
			return link, err
		}
		if !configured {
			to.Addrs = []string{r.firstHop}
		}
		dial, err := r.chooseDialFunc(to)
		if err != nil {
			return loop.Link{}, failTry(err, false)
		}
		conn, err := dialInTurn(from.valuesIn(ctx), dial, cmp.Or(to.Network, "tcp"), to.Addrs)
		if err != nil {
			return loop.Link{}, failTry(r.blameProxy(err), ctx.Err() != nil || dialMayPass(err))
		}
		link := loop.Link{Conn: pumpIfOpaque(conn)}
		if secured, ok := conn.(*tls.Conn); ok && r.usesTLSDial() {
			link.Value = secured
		}
		return link, nil
	}
}

func (r *route) chooseDialFunc(to loop.Contact) (dialFunc, error) {
	switch s := r.settings; {
	case (to.LocalAddr != "" || to.Dial != nil) && r.usesTLSDial():
		return nil, errors.New("httppool: the peer's settings have a LocalAddr or a Dial, which cannot be combined with the transport's DialTLSContext or DialTLS")
	case to.LocalAddr != "":
		// A dial function cannot be told a local address, so the peer's setting replaces it.
		local, err := net.ResolveTCPAddr("tcp", to.LocalAddr)
		return (&net.Dialer{LocalAddr: local}).DialContext, err
	case r.usesTLSDial():
		return preferContext(s.DialTLSContext, s.DialTLS), nil
	default:
		return preferContext(s.DialContext, s.Dial), nil
	}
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
