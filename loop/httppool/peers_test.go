package httppool_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
	"weak"

	"github.com/berth/berth/loop"
	"github.com/berth/berth/loop/httppool"
	"github.com/berth/berth/loop/internal/looptest"
)

// keepingDialer has a setting that the loop lacks, so httppool must dial with it.
var keepingDialer = &net.Dialer{Control: func(string, string, syscall.RawConn) error { return nil }}

// forEachTransport runs f with each way of making a transport, on each protocol.
func forEachTransport(t *testing.T, f func(r *rig)) {
	for name, prepare := range map[string]func(*rig){
		"WithTLS":      func(*rig) {},
		"WithSettings": func(r *rig) { r.configure(func(*http.Transport) {}) },
		"WithName":     func(r *rig) { r.configure(func(*http.Transport) {}, httppool.WithName("api")) },
		"Dial":         func(r *rig) { r.configure(func(s *http.Transport) { s.DialContext = keepingDialer.DialContext }) },
	} {
		for _, protocol := range []string{plain, secure, h2} {
			t.Run(name+"/"+protocol, func(t *testing.T) {
				t.Parallel()
				r := newRig(t, protocol, 8)
				prepare(r)
				f(r)
			})
		}
	}
}

// refusingAddr is a loopback port that a connection keeps bound, with no listener.
func refusingAddr(r *rig) string {
	conn, err := net.Dial("tcp", r.listen(nil, (*wire).awaitHangUp))
	r.must(err)
	r.Cleanup(func() { conn.Close() })
	return conn.LocalAddr().String()
}

// peerOf returns the name of the peer that a request to url uses.
func peerOf(r *rig, url string) (peer string) {
	r.do(traced(plainGet(r, url), &httptrace.ClientTrace{GotConn: func(i httptrace.GotConnInfo) {
		snapshot, err := r.loop.Snapshot(r.Context(), loop.SnapshotOptions{})
		r.must(err)
		for _, p := range snapshot.Peers {
			if slices.ContainsFunc(p.Conns, func(c loop.ConnSnapshot) bool { return c.LocalAddr == i.Conn.LocalAddr().String() }) {
				peer = p.Name
			}
		}
	}}))
	return peer
}

func TestAPeersAddressesAndLocalAddressApply(t *testing.T) {
	t.Parallel()
	forEachTransport(t, func(r *rig) {
		url := r.serve(func(w http.ResponseWriter, req *http.Request) { io.WriteString(w, req.RemoteAddr) })
		name := strings.Replace(url, addrOf(url), refusingAddr(r), 1)
		r.must(r.loop.SetPeer(r.Context(), name, loop.PeerConfig{Addrs: []string{refusingAddr(r), addrOf(url)}}))
		r.start(plainGet(r, name)).Body.Close()

		free, err := net.Listen("tcp", "127.0.0.1:0")
		r.must(err)
		free.Close()
		local := free.Addr().String()
		r.must(r.loop.SetPeer(r.Context(), name, loop.PeerConfig{Contact: &loop.Contact{Addrs: []string{addrOf(url)}, LocalAddr: local}}))
		r.get(name)
		r.expect("200 " + local)
	})
}

func TestAPeersMinimumWarmsConnectionsThatRequestsCanUse(t *testing.T) {
	t.Parallel()
	forEachTransport(t, func(r *rig) {
		url, _ := stall(r, "part", func() {})
		r.must(r.loop.SetPeer(r.Context(), url, loop.PeerConfig{Addrs: []string{addrOf(url)}, Min: 3}))
		r.until("the pool has warmed up", func() bool { return r.stats().Idle == 3 })
		first := r.start(plainGet(r, url))
		r.until("it has again", func() bool { s := r.stats(); return s.Open == 3 && s.Idle == 2 })
		dials := r.stats().Dials
		second, third := r.start(plainGet(r, url)), r.start(plainGet(r, url))
		r.note("dials %d", r.stats().Dials-dials)
		for _, resp := range []*http.Response{first, second, third} {
			resp.Body.Close()
		}
		r.expect("dials 0")
	})
}

func TestAPeersMaximumAndPauseApply(t *testing.T) {
	t.Parallel()
	forEachTransport(t, func(r *rig) {
		url := r.serve(func(w http.ResponseWriter, req *http.Request) {
			flush(w, "part")
			<-req.Context().Done()
		}, limitStreams(1))
		r.must(r.loop.SetPeer(r.Context(), url, loop.PeerConfig{Max: 1}))
		held, failure := r.start(plainGet(r, url)), make(chan error)
		go func() {
			_, err := r.get(url)
			failure <- err
		}()
		r.until("the second request waits", func() bool { return r.stats().Waiting == 1 })
		r.must(r.loop.Clear(r.Context(), url, loop.ClearOptions{Pause: true}))
		r.note("%v", errors.Is(<-failure, loop.ErrPaused))
		r.get(url)
		r.noteConnections()
		held.Body.Close()
		r.must(r.loop.Resume(r.Context(), url))
		r.start(plainGet(r, url)).Body.Close()
		r.expect("error; true; error; connections 1")
	})
}

func TestAPausedHostIsNotReachedThroughATunnel(t *testing.T) {
	t.Parallel()
	r := newRig(t, secure, 2)
	r.useProxy(plain, r.serve(hello))
	r.must(r.loop.SetPeer(t.Context(), "https://example.com:443", loop.PeerConfig{Addrs: []string{refusingAddr(r)}, Paused: true}))
	r.get("https://example.com")
	r.must(r.loop.Resume(t.Context(), "https://example.com:443"))
	r.get("https://example.com")
	r.expect("error; CONNECT example.com:443" + login + "; 200 hello")
}

func TestTransportsWithOneNameShareSettingsAndNoConnection(t *testing.T) {
	t.Parallel()
	for protocol, tag := range map[string]string{plain: " tag=api", secure: " tls=api"} {
		r := newRig(t, protocol, 4)
		url := r.serve(hello)
		for range 2 {
			r.configure(func(s *http.Transport) {
				s.DialContext = func(_ context.Context, network, addr string) (net.Conn, error) { return net.Dial(network, addr) }
			}, httppool.WithName("api"))
			r.note("%q", strings.TrimPrefix(peerOf(r, url), url+tag))
		}
		r.noteConnections()
		r.must(r.loop.SetPeer(t.Context(), url+tag, loop.PeerConfig{Paused: true}))
		r.get(url)
		r.expect(`200 hello; ""; 200 hello; "#2"; connections 2; error`)
	}
}

func TestCloseIdleConnectionsSparesOtherTransports(t *testing.T) {
	t.Parallel()
	r := newRig(t, secure, 4)
	url := r.serve(hello)
	for range 2 {
		r.configure(func(*http.Transport) {})
		r.get(url)
		defer runtime.KeepAlive(r.client.Transport)
	}
	r.client.CloseIdleConnections()
	r.note("idle %d", r.stats().Idle)
	r.expect("200 hello; 200 hello; idle 1")
}

func TestOnlyTransportsWithoutSettingsSharePlainConnections(t *testing.T) {
	t.Parallel()
	r := newRig(t, plain, 4)
	url := r.serve(hello)
	r.note("%v", strings.HasPrefix(peerOf(r, url), url+" tag="))
	for _, cfg := range []*tls.Config{{}, nil, nil} {
		r.useTLS(cfg)
		r.note("%v", peerOf(r, url) == url)
	}
	r.noteConnections()
	r.expect("200 hello; true; 200 hello; false; 200 hello; true; 200 hello; true; connections 3")
}

func TestAPeersSettingsNeverReplaceADialFunction(t *testing.T) {
	t.Parallel()
	for setting, contact := range map[string]*loop.Contact{
		"LocalAddr": {LocalAddr: "127.0.0.1:0"},
		"Dial":      {Dial: func(context.Context) (loop.Link, error) { return loop.Link{}, errOwn }},
	} {
		r := newRig(t, plain, 1)
		r.configure(func(s *http.Transport) { s.DialContext = ownDial })
		url := r.serve(hello)
		contact.Addrs = []string{addrOf(url)}
		r.must(r.loop.SetPeer(t.Context(), url, loop.PeerConfig{Contact: contact}))
		_, err := r.get(url)
		r.note("%v", strings.Contains(fmt.Sprint(err), "a "+setting+", which cannot be combined with the transport's DialContext"))
		r.noteConnections()
		r.expect("error; true; connections 0")
	}
}

func TestDroppedTransportsAreFreedWithTheirConnections(t *testing.T) {
	t.Parallel()
	// The loop's reusable buffers may still point to the last connections that it closed.
	const transports, stragglers = 20, 2
	for _, protocol := range []string{plain, secure, h2} {
		r := newRig(t, protocol, transports)
		url := r.serve(hello)
		var kept []weak.Pointer[[64]byte]
		for range transports {
			secret := new([64]byte)
			kept = append(kept, weak.Make(secret))
			r.configure(func(s *http.Transport) {
				s.TLSClientConfig.VerifyConnection = func(tls.ConnectionState) error { secret[0]++; return nil }
			})
			r.get(url)
		}
		r.client = nil
		r.until("the transports are collected", func() bool {
			runtime.GC()
			time.Sleep(100 * time.Millisecond) // net/http holds a closed HTTP/2 connection for 5 s
			kept = slices.DeleteFunc(kept, func(p weak.Pointer[[64]byte]) bool { return p.Value() == nil })
			return len(kept) <= stragglers && r.stats().Open == 0
		})
	}
}

func TestAConnectionThatAnswers421IsReplaced(t *testing.T) {
	t.Parallel()
	forEachTransport(t, func(r *rig) {
		url := r.serve(func(w http.ResponseWriter, _ *http.Request) {
			if r.accepted.Load() == 1 {
				w.WriteHeader(http.StatusMisdirectedRequest)
			}
		})
		r.get(url)
		r.get(url)
		r.expect("421; 200")
	})
}

func TestOtherClassesLeaveRoomForHTTP(t *testing.T) {
	t.Parallel()
	r := newRig(t, plain, 4)
	hog := r.listen(nil, (*wire).awaitHangUp)
	for range 4 {
		go func() {
			if lease, err := r.loop.Checkout(t.Context(), hog); err == nil {
				context.AfterFunc(t.Context(), func() { lease.Close() })
			}
		}()
	}
	r.until("the other class has all that it may", func() bool { s := r.stats(); return s.Leased == 3 && s.Waiting == 1 })
	got, err := r.fetch(r.serve(hello))
	r.must(err)
	looptest.Equal(t, "the answer", got, "hello")
}
