package httppool_test

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/url"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/berth/berth/loop"
)

func TestTheControlHookGuardsEveryWayOfDialling(t *testing.T) {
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
