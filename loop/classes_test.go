package loop_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/berth/berth/loop"
	"github.com/berth/berth/loop/httppool"
	"github.com/berth/berth/loop/internal/looptest"
)

type classes = map[string]loop.ClassConfig

// A classRig is a loop of 40 slots whose peers "pg/*" are in the class "pg".
type classRig struct {
	*testing.T
	*loop.Loop
}

// inEachWay runs test with the class's settings from a file, from code, and from a Reconfigure
// that comes when pg/1 already has a connection.
func inEachWay(t *testing.T, toml string, class loop.ClassConfig, test func(classRig)) {
	t.Parallel()
	fromCode := looptest.Capped(40)
	class.Match = []string{"pg/*"}
	fromCode.Classes = classes{"pg": class}
	path := filepath.Join(t.TempDir(), "config.toml")
	looptest.Check(t, os.WriteFile(path, []byte("max_connections = 40\n[classes.pg]\nmatch = ['pg/*']\n"+toml), 0o600))
	for way, first := range map[string]loop.Config{"file": looptest.Must(loop.LoadConfig(path)), "code": fromCode, "Reconfigure": looptest.Capped(40)} {
		t.Run(way, func(t *testing.T) {
			t.Parallel()
			r := classRig{t, looptest.Start(t, first, echoServer(t).forAll())}
			if way == "Reconfigure" {
				held := r.lease("pg/1")
				looptest.Check(t, r.Reconfigure(t.Context(), fromCode))
				looptest.Check(t, echo(held))
				held.Release()
			}
			test(r)
		})
	}
}

func (r classRig) lease(peer string) *loop.Conn {
	r.Helper()
	conn, err := r.Checkout(looptest.Within(r, looptest.Patience), peer)
	looptest.Check(r, err)
	return conn
}

func (r classRig) class(name string) loop.ClassStats { return looptest.Stats(r, r.Loop).Classes[name] }

func (r classRig) peer(name string) loop.PeerStats {
	return looptest.Must(r.PeerStats(r.Context(), name))
}

// wait starts a checkout and returns once it waits in that stage.
func (r classRig) wait(peer string, stage loop.Stage) <-chan loop.Result {
	r.Helper()
	result := make(chan loop.Result, 1)
	r.Requests() <- loop.Request{Peer: peer, Reply: result}
	looptest.Until(r, "a wait in stage "+stage.String(), func() bool { p := r.peer(peer); return p.Waiting > 0 && p.Stage == stage })
	return result
}

func (r classRig) timesOut(peer, class string, stage loop.Stage, cure string) {
	r.Helper()
	var failure *loop.CheckoutError
	looptest.Until(r, "a checkout that reaches the pool in time", func() bool {
		_, err := r.Checkout(looptest.Within(r, 50*time.Millisecond), peer)
		failure = wantFailure(r.T, err, loop.ErrTimeout)
		return failure.Stage != loop.StageNone
	})
	if text := failure.Error(); failure.Class != class || failure.Stage != stage || !strings.Contains(text, fmt.Sprintf("class %q", class)) || !strings.Contains(text, cure) {
		r.Fatalf("want class %s, stage %v and %q in: %v", class, stage, cure, failure)
	}
}

func TestAClassMaxHoldsOverAllItsPeersAndEvictsItsOwn(t *testing.T) {
	inEachWay(t, "max = 2", loop.ClassConfig{Max: 2}, func(r classRig) {
		r.lease("other").Release()
		first := r.lease("pg/1")
		r.lease("pg/2")
		r.timesOut("pg/3", "pg", loop.StageClassLimit, "the class's max")
		third := r.wait("pg/3", loop.StageClassLimit)
		if c := r.class("pg"); c.Open != 2 || c.Busy != 2 || c.Limit != 2 || c.Max != 2 || c.Timeouts == 0 || fmt.Sprint(c.WaitingByStage) != "map[class_limit:1]" {
			r.Errorf("the class is %+v", c)
		}
		first.Release()
		looptest.Check(r, looptest.Receive(r, third).Err)
		looptest.Equal(r, "the connections of pg/1, other and the class", [3]int{r.peer("pg/1").Open, r.peer("other").Open, r.class("pg").Open}, [3]int{0, 1, 2})
		for _, p := range looptest.Must(r.Snapshot(r.Context(), loop.SnapshotOptions{})).Peers {
			looptest.Equal(r, "the class of "+p.Name, p.Class, map[bool]string{true: "default", false: "pg"}[p.Name == "other"])
		}
	})
}

func TestOtherClassesMayIdleInAReserveButNotBeBusyInIt(t *testing.T) {
	inEachWay(t, "reserve = 30", loop.ClassConfig{Reserve: 30}, func(r classRig) {
		for i := range 40 {
			r.lease(fmt.Sprint("idle", i)).Release()
		}
		looptest.Equal(r, "the idle connections", r.class("default").Open, 40)
		limit := r.class("default").Limit
		if limit < 5 || limit > 10 {
			r.Fatalf("the default class may have %d busy slots", limit)
		}
		for i := range limit {
			r.lease(fmt.Sprint("idle", i))
		}
		r.timesOut("idle39", "default", loop.StageClassShare, "reserve")
		for i := range 30 {
			r.lease(fmt.Sprint("pg/", i))
		}
	})
}

func TestAClassMaxPerPeerIsBelowAPeersOwnMax(t *testing.T) {
	inEachWay(t, "max_per_peer = 1", loop.ClassConfig{MaxPerPeer: 1}, func(r classRig) {
		looptest.Check(r, r.SetPeer(r.Context(), "pg/big", loop.PeerConfig{Max: 2}))
		for _, peer := range []string{"pg/1", "pg/big", "pg/big", "other", "other"} {
			r.lease(peer)
		}
		r.timesOut("pg/1", "pg", loop.StagePeerLimit, "max_per_peer")
		wantText(r.T, r.SetPeer(r.Context(), "pg/2", loop.PeerConfig{Min: 2}), `max_per_peer of its class "pg" is 1`)
	})
}

func TestOneWaiterTooManyForAPeerFailsAtOnce(t *testing.T) {
	inEachWay(t, "max_per_peer = 1\nmax_waiters_per_peer = 1", loop.ClassConfig{MaxPerPeer: 1, MaxWaitersPerPeer: 1}, func(r classRig) {
		held := r.lease("pg/1")
		waiter := r.wait("pg/1", loop.StagePeerLimit)
		_, err := r.Checkout(looptest.Within(r, looptest.Patience), "pg/1")
		looptest.Equal(r, "the class", wantFailure(r.T, err, loop.ErrOverloaded).Class, "pg")
		wantText(r.T, err, "max_waiters_per_peer")
		r.lease("pg/2")
		held.Release()
		looptest.Check(r, looptest.Receive(r, waiter).Err)
	})
}

func TestMinIntervalPacesAPeerAlsoThroughItsHandle(t *testing.T) {
	inEachWay(t, "min_interval = '50ms'", loop.ClassConfig{MinInterval: 50 * time.Millisecond}, func(r classRig) {
		began, handle := time.Now(), r.Peer("pg/1")
		for range 6 {
			looptest.Must(handle.Checkout(r.Context())).Release()
		}
		if took := time.Since(began); took < 250*time.Millisecond {
			r.Errorf("six leases began within %v", took)
		}
	})
}

func TestALongMinIntervalIsNamedAndHoldsUpNoOtherPeer(t *testing.T) {
	inEachWay(t, "min_interval = '1h'", loop.ClassConfig{MinInterval: time.Hour}, func(r classRig) {
		r.lease("pg/2").Release()
		r.timesOut("pg/2", "pg", loop.StageInterval, "min_interval")
		r.lease("pg/3")
		waiter := r.wait("pg/2", loop.StageInterval)
		looptest.Check(r, r.Reconfigure(r.Context(), looptest.Capped(40)))
		looptest.Check(r, looptest.Receive(r, waiter).Err)
	})
}

func closesOnlyTheClass(reason loop.Reason) func(classRig) {
	return func(r classRig) {
		r.lease("other").Release()
		r.lease("pg/1").Release()
		looptest.Until(r, "pg/1 has no connection", func() bool { return r.peer("pg/1").Open == 0 })
		if closes := looptest.Stats(r, r.Loop).ClosesByReason; closes[reason.String()] == 0 || r.peer("other").Open != 1 {
			r.Errorf("the other peer is %+v after %v", r.peer("other"), closes)
		}
	}
}

func TestAClassIdleTimeoutSparesOtherPeers(t *testing.T) {
	inEachWay(t, "idle_timeout = '100ms'", loop.ClassConfig{IdleTimeout: 100 * time.Millisecond}, closesOnlyTheClass(loop.ReasonIdleTimeout))
}

func TestAClassMaxLifetimeSparesOtherPeers(t *testing.T) {
	inEachWay(t, "max_lifetime = '100ms'", loop.ClassConfig{MaxLifetime: 100 * time.Millisecond}, closesOnlyTheClass(loop.ReasonMaxLifetime))
}

func TestClassesChangeUnderLoadAndNoCheckoutFails(t *testing.T) {
	t.Parallel()
	r := classRig{t, looptest.Start(t, looptest.Capped(40), echoServer(t).forAll())}
	var stop atomic.Bool
	var workers []<-chan error
	for i := range 8 {
		workers = append(workers, aside(func() error {
			for !stop.Load() {
				conn, err := r.Checkout(looptest.Within(t, looptest.Patience), fmt.Sprint("pg/", i%4))
				if err != nil {
					return err
				}
				err = echo(conn)
				if conn.Release(); err != nil {
					return err
				}
			}
			return nil
		}))
	}
	for round := range 12 {
		cfg := looptest.Capped(40)
		cfg.Classes = []classes{
			{"pg": {Match: []string{"pg/*"}, Max: 2}},
			{"pg": {Match: []string{"pg*"}, MaxPerPeer: 1}, "one": {Match: []string{"pg/1"}, MinInterval: time.Millisecond}},
			nil,
		}[round%3]
		looptest.Check(t, r.Reconfigure(t.Context(), cfg))
		served := looptest.Stats(t, r.Loop).Checkouts
		looptest.Until(t, "more checkouts", func() bool { return looptest.Stats(t, r.Loop).Checkouts > served+20 })
	}
	stop.Store(true)
	for _, worker := range workers {
		looptest.Check(t, looptest.Receive(t, worker))
	}
	if known := looptest.Stats(t, r.Loop).Classes; len(known) != 1 {
		t.Errorf("with none in the config, the classes are %v", known)
	}
}

func TestTheHistoryHoldsNoClasses(t *testing.T) {
	t.Parallel()
	cfg := looptest.Capped(40)
	cfg.Classes = classes{}
	for i := range 1000 {
		cfg.Classes[fmt.Sprint(i)] = loop.ClassConfig{Match: []string{fmt.Sprintf("*/%d/*", i)}}
	}
	r := classRig{t, looptest.Start(t, cfg, echoServer(t).forAll())}
	r.lease("pg/77/db")
	s := looptest.Must(r.Snapshot(t.Context(), loop.SnapshotOptions{}))
	if len(s.Stats.Classes) != 1000 || s.Peers[0].Class != "77" || s.History[0].Stats.Classes != nil {
		t.Errorf("%d classes now and %d in the history; the peer is %+v", len(s.Stats.Classes), len(s.History[0].Stats.Classes), s.Peers[0])
	}
}

func TestMinIntervalPacesTheStreamsOfOneHTTP2Connection(t *testing.T) {
	t.Parallel()
	const requests, interval = 6, 100 * time.Millisecond
	arrivals := make(chan time.Time, requests)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		arrivals <- time.Now()
		fmt.Fprint(w, req.Proto)
	}))
	server.EnableHTTP2 = true
	server.StartTLS()
	defer server.Close()
	cfg := looptest.Capped(40)
	// The peer's name has a tag after this, for its TLS settings.
	cfg.Classes = classes{"polite": {Match: []string{server.URL}, MinInterval: interval}}
	l := looptest.Start(t, cfg)
	client := httppool.NewClient(l, httppool.WithTLS(server.Client().Transport.(*http.Transport).TLSClientConfig))

	began := time.Now()
	together(t, requests, func(int) error { return wantBody(client, server.URL, "HTTP/2.0") })
	var times []time.Duration
	for range requests {
		times = append(times, (<-arrivals).Sub(began))
	}
	// A loaded machine may delay a request, but cannot bring one forward.
	for n, at := range slices.Sorted(slices.Values(times)) {
		if at < time.Duration(n)*interval {
			t.Fatalf("the requests arrived after %v", times)
		}
	}
	looptest.Equal(t, "the checkouts of the class", looptest.Stats(t, l).Classes["polite"].Checkouts, requests)
}

func wantBody(client *http.Client, url, want string) error {
	resp, err := client.Get(url)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if body, err := io.ReadAll(resp.Body); string(body) != want {
		return errors.Join(fmt.Errorf("got %s %q, want %q", resp.Status, body, want), err)
	}
	return nil
}

func TestRequestsFinishUnderACapBelowMaxInbound(t *testing.T) {
	t.Parallel()
	cfg := looptest.Capped(200)
	cfg.MaxInbound = 100
	l, backEnd := looptest.Start(t, cfg), echoServer(t).addr
	ln := looptest.Must(l.ListenContext(t.Context(), "tcp", "127.0.0.1:0"))
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		ctx, cancel := context.WithTimeout(req.Context(), looptest.Patience)
		defer cancel()
		conn, err := l.Checkout(ctx, backEnd)
		if err == nil {
			err = echo(conn)
			conn.Release()
		}
		fmt.Fprint(w, err)
	})}
	go httppool.Serve(server, ln)
	defer server.Close()
	client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	url := "http://" + ln.Addr().(*net.TCPAddr).String()
	looptest.Check(t, wantBody(client, url, "<nil>"))

	cfg.MaxConnections = 10
	looptest.Check(t, l.Reconfigure(t.Context(), cfg))
	together(t, 60, func(int) error { return wantBody(client, url, "<nil>") })
}
