package httppool_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"net"
	"net/http"
	"net/url"
	"testing"
	"time"

	"github.com/berth/berth/loop/httppool"
)

// useClient gives the rig a client from NewClient, and returns its transport.
func (r *rig) useClient(opts ...httppool.Option) *http.Transport {
	r.client = httppool.NewClient(r.loop, append([]httppool.Option{httppool.WithProxy(nil)}, opts...)...)
	return r.client.Transport.(*http.Transport)
}

func trusting() httppool.Option {
	_, trust := testTLS()
	return httppool.WithTLS(trust)
}

func TestAClientObeysTLSSettingsWheneverTheyAreMade(t *testing.T) {
	t.Parallel()
	r := newRig(t, h2, 4)
	_, trust := testTLS()
	transport, url := r.useClient(), r.serve(sayProtocol)
	r.get(url)
	transport.TLSClientConfig.RootCAs = trust.RootCAs
	r.get(url)
	transport.TLSNextProto = map[string]func(string, *tls.Conn) http.RoundTripper{}
	r.get(url)
	// Neither the open connection nor a resumed session may get past this.
	transport.TLSClientConfig = &tls.Config{RootCAs: x509.NewCertPool()}
	r.get(url)
	r.until("the old settings' connections close", func() bool { return r.stats().Open == 0 })
	r.expect("error; 200 HTTP/2.0; 200 HTTP/1.1; error")
}

func TestAClientKeepsItsConnectionsWhenOnlyItsProxyChanges(t *testing.T) {
	t.Parallel()
	r := newRig(t, plain, 4)
	transport, target := r.useClient(), r.serve(hello)
	r.note("%v", peerOf(r, target) == target)
	transport.Proxy = http.ProxyURL(&url.URL{Scheme: "http", Host: r.listen(nil, func(w *wire) { w.answerAll(ok("proxied")) })})
	r.get(target)
	transport.Proxy = nil
	r.get(target)
	r.noteConnections()
	r.client.CloseIdleConnections()
	r.note("idle %d", r.stats().Idle)
	r.expect("200 hello; true; 200 proxied; 200 hello; connections 2; idle 0")
}

func TestAClientsDialFunctionMayWrapTheOldOne(t *testing.T) {
	t.Parallel()
	for _, dial := range dialFuncs {
		r := newRig(t, plain, 2)
		transport := r.useClient(httppool.WithSettings(&http.Transport{DialContext: dial}))
		old := transport.DialContext
		transport.DialContext = func(ctx context.Context, network, addr string) (net.Conn, error) {
			r.note("dialled")
			return old(ctx, network, addr)
		}
		r.get(r.serve(hello))
		r.expect("dialled; 200 hello")
	}
}

func TestACloneStaysUnderTheCapAndReachesEveryHost(t *testing.T) {
	t.Parallel()
	const slots, hosts = 3, 7
	for name, dial := range dialFuncs {
		for _, protocol := range []string{plain, h2} {
			t.Run(protocol+name, func(t *testing.T) {
				t.Parallel()
				r := newRig(t, protocol, slots)
				settings := &http.Transport{DialContext: dial, ForceAttemptHTTP2: true, IdleConnTimeout: time.Hour}
				clone := r.useClient(httppool.WithSettings(settings), trusting()).Clone()
				r.client.Transport = clone
				for range hosts {
					if got, err := r.fetch(r.serve(sayProtocol)); err != nil || (got == "HTTP/2.0") != (protocol == h2) {
						t.Fatal(got, err)
					}
				}
				if stats := r.stats(); stats.Dials != hosts || stats.PeakOpen > slots {
					t.Errorf("the loop saw %d dials, and %d connections at once", stats.Dials, stats.PeakOpen)
				}
			})
		}
	}
}

func TestTheIdleTimeoutForClonesReplacesNobodysOwn(t *testing.T) {
	t.Parallel()
	const own = 1500 * time.Millisecond
	for name, change := range map[string]func(*rig, *http.Transport){
		"a new dial function": func(_ *rig, visible *http.Transport) { visible.DialContext = new(net.Dialer).DialContext },
		"a pooled clone":      func(r *rig, visible *http.Transport) { r.useClient(httppool.WithSettings(visible.Clone())) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, plain, 1)
			change(r, r.useClient(httppool.WithSettings(&http.Transport{IdleConnTimeout: own})))
			began := time.Now()
			r.get(r.serve(hello))
			r.until("the connection is closed", func() bool { return r.stats().Open == 0 })
			if kept := time.Since(began); kept < own {
				t.Errorf("it was kept for %v", kept)
			}
		})
	}
}

func TestTheLoopPoolsACloneThatIsGivenToWithSettings(t *testing.T) {
	t.Parallel()
	r := newRig(t, plain, 1)
	r.useClient(httppool.WithSettings(r.useClient().Clone()))
	r.get(r.serve(hello))
	r.get(r.serve(hello))
	r.note("evicted %d", r.stats().EvictedDirect)
	r.expect("200 hello; 200 hello; evicted 1")
}

func TestAClientsWebSocketOverTLSHoldsASlot(t *testing.T) {
	t.Parallel()
	_, trust := testTLS()
	for _, settings := range []*http.Transport{{}, {DialTLSContext: (&tls.Dialer{Config: trust}).DialContext}} {
		r := newRig(t, secure, 1)
		r.useClient(httppool.WithSettings(settings), trusting())
		url := r.script(func(w *wire) { w.answerAll(switching) })
		resp := r.start(r.request("GET", url, nil, "Connection", "upgrade", "Upgrade", "websocket"))
		r.note("%d, open %d", resp.StatusCode, r.stats().Open)
		resp.Body.Close()
		r.expect("101, open 1")
	}
}

func TestWithSettingsDropsNoEarlierProxyOrTLS(t *testing.T) {
	t.Parallel()
	r := newRig(t, secure, 4)
	r.client = httppool.NewClient(r.loop, trusting(), httppool.WithSettings(&http.Transport{}))
	r.get(r.serve(hello))
	proxy := &url.URL{Scheme: "http", Host: r.listen(nil, func(w *wire) { w.answerAll(ok("proxied")) })}
	r.client = httppool.NewClient(r.loop, httppool.WithProxy(http.ProxyURL(proxy)), httppool.WithSettings(&http.Transport{}))
	r.get("http://" + r.listen(nil, func(w *wire) { w.answerAll(ok("direct")) }))
	r.expect("200 hello; 200 proxied")
}
