package httppool_test

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/berth/berth/loop"
	"github.com/berth/berth/loop/httppool"
)

func TestTheControlHookGuardsEveryWayOfDialling(t *testing.T) {
	t.Parallel()
	for name, dial := range dialFuncs {
		for _, route := range []string{"direct", "through a proxy", "from a local address"} {
			t.Run(route+name, func(t *testing.T) {
				var calls atomic.Int32
				r := &rig{T: t, protocol: plain, client: &http.Client{}}
				r.loop = startLoop(t, 2, loop.WithControl(func(context.Context, string, string, syscall.RawConn) error {
					calls.Add(1)
					return errOwn
				}))
				r.configure(func(s *http.Transport) { s.DialContext = dial })
				target := r.serve(func(http.ResponseWriter, *http.Request) { r.note("reached") })
				switch route {
				case "through a proxy":
					r.proxy = &url.URL{Scheme: "http", Host: addrOf(target)}
				case "from a local address":
					if dial != nil {
						// No other dial function can be given a local address.
						r.configure(func(s *http.Transport) { s.DialContext = keepingDialer.DialContext })
					}
					contact := &loop.Contact{Addrs: []string{addrOf(target)}, LocalAddr: "127.0.0.1:0"}
					r.must(r.loop.SetPeer(t.Context(), target, loop.PeerConfig{Contact: contact}))
				}
				_, err := r.get(target)
				_, typed := errors.AsType[*net.OpError](err)
				r.note("%v %v, calls %d", errors.Is(err, errOwn), typed, calls.Load())
				r.expect("error; true true, calls 1")
			})
		}
	}
}

func TestTheLoopDialsInPlaceOfAnOrdinaryDialer(t *testing.T) {
	t.Parallel()
	for name, settings := range map[string]*http.Transport{
		"DefaultTransport": http.DefaultTransport.(*http.Transport).Clone(),
		"Dialer":           {DialContext: (&net.Dialer{KeepAlive: time.Minute}).DialContext},
		"a short Timeout":  {DialContext: (&net.Dialer{Timeout: 10 * time.Second}).DialContext},
		"net.Dial":         {Dial: net.Dial},
	} {
		t.Run(name, func(t *testing.T) {
			var lookedUp atomic.Bool
			r := &rig{T: t, protocol: plain}
			r.loop = startLoop(t, 2,
				loop.WithControl(func(context.Context, string, string, syscall.RawConn) error { return errOwn }),
				loop.WithLookup(func(context.Context, string, string) ([]netip.Addr, error) {
					lookedUp.Store(true)
					return []netip.Addr{netip.MustParseAddr("127.0.0.1")}, nil
				}))
			r.client = &http.Client{Transport: httppool.NewTransport(r.loop, httppool.WithSettings(settings), httppool.WithProxy(nil))}
			// A connect that came before the guard would be refused by the kernel instead.
			_, err := r.get("http://" + strings.Replace(refusingAddr(r), "127.0.0.1", "a.test", 1))
			r.note("%v %v", errors.Is(err, errOwn), lookedUp.Load())
			r.expect("error; true true")
		})
	}
}
