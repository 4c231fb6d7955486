package mongopool_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/berth/berth/bench/servers"
	"github.com/berth/berth/loop"
	"github.com/berth/berth/loop/internal/looptest"
	"github.com/berth/berth/loop/internal/storetest"
	"github.com/berth/berth/loop/mongopool"
)

type standalone struct{ *servers.Server }

// TestStandalone runs its cases on one server, which is slow to start.
func TestStandalone(t *testing.T) {
	s := standalone{startMongo(t, false)}
	t.Run("ManyClientsShareFewSlots", s.manyClientsShareFewSlots)
	t.Run("AnEvictedMonitorClearsNoPool", s.anEvictedMonitorClearsNoPool)
	t.Run("AStreamingMonitorHoldsItsSlot", s.aStreamingMonitorHoldsItsSlot)
	t.Run("EachWaitEndsAtItsOwnDeadline", s.eachWaitEndsAtItsOwnDeadline)
	t.Run("AClearedPoolFailsItsWaiters", s.aClearedPoolFailsItsWaiters)
	t.Run("ACursorOutlivesAClearedPool", s.aCursorOutlivesAClearedPool)
	t.Run("PoolSettingsApply", s.poolSettingsApply)
	t.Run("DisconnectEndsOperations", s.disconnectEndsOperations)
	t.Run("RestartFailsNoLaterOperation", s.restartFailsNoLaterOperation)
}

func (s standalone) manyClientsShareFewSlots(t *testing.T) {
	const clients, slots, turns = 200, 40, 3
	l, dialer, events, ctx := storetest.Start(t, slots), new(storetest.Dialer), new(tally), t.Context()
	looptest.Check(t, observe(t, uri(s.Addr(), "")).Database("many").CreateCollection(ctx, "c"))
	all := make([]*mongo.Client, clients)
	looptest.Together(t, clients, func(i int) error {
		all[i] = open(t, l, fmt.Sprint("client", i), uri(s.Addr(), "retryWrites=false").SetDialer(dialer), events.options())
		for range turns {
			if _, err := all[i].Database("many").Collection("c").InsertOne(ctx, doc("client", i)); err != nil {
				return err
			}
		}
		return nil
	})
	looptest.Equal(t, "documents", fmt.Sprint(all[0].Database("many").Collection("c").CountDocuments(ctx, doc())), fmt.Sprint(clients*turns, nil))
	looptest.Together(t, clients, func(i int) error { return all[i].Disconnect(ctx) })
	l.UntilOpen(0)
	looptest.Equal(t, "sockets left", dialer.Open.Load(), 0)
	looptest.Equal(t, "sockets within the cap, the monitors' too", dialer.Peak.Load() <= slots, true)
	looptest.Equal(t, "cleared pools", events.cleared.Load(), 0)
	looptest.Equal(t, "connections reported closed", events.closed.Load(), events.created.Load())
	looptest.Equal(t, "check-ins", events.in.Load(), events.out.Load())
	looptest.Equal(t, "enough checkouts", events.out.Load() > clients*turns, true)
}

func (s standalone) anEvictedMonitorClearsNoPool(t *testing.T) {
	l, events := storetest.Start(t, 1), new(tally)
	client := open(t, l, "db", uri(s.Addr(), "heartbeatFrequencyMS=500"), events.options())
	looptest.Until(t, "heartbeats and operations have taken turns", func() bool {
		looptest.Check(t, client.Ping(t.Context(), nil))
		return events.heartbeats.Load() > 3
	})
	looptest.Equal(t, "enough evictions", l.Now().EvictedDirect >= 5, true)
	looptest.Equal(t, "failed heartbeats and cleared pools", events.failedHeartbeats.Load()+events.cleared.Load(), 0)
}

func (s standalone) aStreamingMonitorHoldsItsSlot(t *testing.T) {
	l, events := storetest.Start(t, 8, func(c *loop.Config) { c.LeakAfter = 4 * storetest.Brief }), new(tally)
	client := open(t, l, "db", uri(s.Addr(), "heartbeatFrequencyMS=500&serverMonitoringMode=stream"), events.options())
	looptest.Until(t, "heartbeats stream", func() bool { return events.heartbeats.Load() > 3 })
	if stats := l.Now(); stats.Open != 2 || stats.Leased == 0 || stats.Leaks != 0 || events.failedHeartbeats.Load() != 0 {
		t.Errorf("%d open, %d leased, %d leaks, %d failed heartbeats", stats.Open, stats.Leased, stats.Leaks, events.failedHeartbeats.Load())
	}
	looptest.Check(t, client.Disconnect(t.Context()))
	l.UntilOpen(0)
}

// A stallingDialer lets a monitor connect, and holds up later dials until proceed is closed.
type stallingDialer struct {
	dials   atomic.Int64
	proceed chan struct{}
}

func (d *stallingDialer) DialContext(ctx context.Context, network, addr string) (net.Conn, error) {
	if d.dials.Add(1) > 1 {
		select {
		case <-d.proceed:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return new(net.Dialer).DialContext(ctx, network, addr)
}

// wantOwnDeadlines queues a patient ping, and hasty ones behind it. It calls free when those have failed.
func wantOwnDeadlines(t *testing.T, l *storetest.Loop, client *mongo.Client, free func()) {
	patient := looptest.Aside(func() error { return client.Ping(t.Context(), nil) })
	looptest.Until(t, "the patient ping waits", func() bool { return l.Now().Waiting == 1 })
	looptest.Together(t, 6, func(i int) error {
		ctx := looptest.Within(t, time.Duration(7-i)*storetest.Brief)
		err := client.Ping(ctx, nil)
		deadline, _ := ctx.Deadline()
		if late := time.Since(deadline); !mongo.IsTimeout(err) || !errors.Is(err, loop.ErrTimeout) || late < 0 {
			return fmt.Errorf("%v after its deadline: %v", late, err)
		}
		return nil
	})
	looptest.Equal(t, "the patient ping has ended", len(patient), 0)
	free()
	looptest.Check(t, <-patient)
}

func (s standalone) eachWaitEndsAtItsOwnDeadline(t *testing.T) {
	t.Run("for a slot", func(t *testing.T) {
		l := storetest.Start(t, 1)
		client := open(t, l, "db", uri(s.Addr(), "heartbeatFrequencyMS=600000"))
		looptest.Check(t, client.Ping(t.Context(), nil))
		hog, err := l.DialContext(t.Context(), "tcp", s.Addr())
		looptest.Check(t, err)
		wantOwnDeadlines(t, l, client, func() { hog.Close() })
	})
	t.Run("for a turn to connect", func(t *testing.T) {
		l, dialer := storetest.Start(t, 20), &stallingDialer{proceed: make(chan struct{})}
		client := open(t, l, "db", uri(s.Addr(), "maxConnecting=1").SetDialer(dialer))
		looptest.Until(t, "the monitor has connected", func() bool { return l.Now().Idle == 1 })
		wantOwnDeadlines(t, l, client, func() {
			looptest.Equal(t, "dials, with the monitor's", dialer.dials.Load(), 2)
			close(dialer.proceed)
		})
	})
}

func (s standalone) aClearedPoolFailsItsWaiters(t *testing.T) {
	l, events, ctx := storetest.Start(t, 8), new(tally), t.Context()
	client := open(t, l, "db", uri(s.Addr(), "maxPoolSize=1&appName=cleared&heartbeatFrequencyMS=500"), events.options())
	failNext(t, observe(t, uri(s.Addr(), "")), "cleared", "ping", "closeConnection", true, "blockConnection", true, "blockTimeMS", 1000)
	broken := looptest.Aside(func() error { return client.Ping(ctx, nil) })
	looptest.Until(t, "the first ping runs", func() bool { return events.out.Load() == 1 })
	retried := looptest.Aside(func() error { return errOf(client.ListDatabaseNames(ctx, doc())) })
	if err := client.Ping(ctx, nil); !strings.Contains(fmt.Sprint(err), "was cleared") {
		t.Errorf("got %v", err)
	}
	looptest.Equal(t, "a network error", mongo.IsNetworkError(<-broken), true)
	looptest.Check(t, <-retried)
	looptest.Equal(t, "cleared pools", events.cleared.Load(), 1)
}

func (s standalone) aCursorOutlivesAClearedPool(t *testing.T) {
	const params = "appName=cursor&heartbeatFrequencyMS=500"
	plain, ctx := observe(t, uri(s.Addr(), params)), t.Context()
	looptest.Check(t, errOf(plain.Database("cursor").Collection("c").InsertMany(ctx, []bson.D{doc(), doc(), doc()})))
	for name, client := range map[string]*mongo.Client{"the driver": plain, "mongopool": open(t, storetest.Start(t, 8), "db", uri(s.Addr(), params))} {
		cursor, err := client.Database("cursor").Collection("c").Find(ctx, doc(), options.Find().SetBatchSize(1))
		looptest.Check(t, err)
		failNext(t, plain, "cursor", "ping", "closeConnection", true)
		looptest.Equal(t, "a network error", mongo.IsNetworkError(client.Ping(ctx, nil)), true)
		looptest.Check(t, client.Ping(ctx, nil))
		var all []bson.D
		err = cursor.All(ctx, &all)
		looptest.Equal(t, name, fmt.Sprint(len(all), err), "3 <nil>")
	}
}

func (s standalone) poolSettingsApply(t *testing.T) {
	l, events := storetest.Start(t, 20), new(tally)
	client := open(t, l, "db", uri(s.Addr(), "minPoolSize=2&maxPoolSize=3"), events.options())
	l.UntilOpen(1 + 2)
	looptest.Together(t, 30, func(int) error { return admin(t.Context(), client, "sleep", 1, "millis", 20, "lock", "none") })
	looptest.Equal(t, "connections", events.created.Load(), 3)
	looptest.Check(t, client.Disconnect(t.Context()))
	l.UntilOpen(0)

	looptest.Check(t, open(t, l, "db", uri(s.Addr(), "maxIdleTimeMS=50")).Ping(t.Context(), nil))
	l.UntilOpen(1)
}

func (s standalone) disconnectEndsOperations(t *testing.T) {
	for _, graceful := range []bool{true, false} {
		l, events, ctx, millis := storetest.Start(t, 8), new(tally), t.Context(), 600_000
		if graceful {
			ctx, millis = looptest.Within(t, looptest.Patience), 500
		}
		client := open(t, l, "db", uri(s.Addr(), ""), events.options())
		running := looptest.Aside(func() error { return admin(t.Context(), client, "sleep", 1, "millis", millis, "lock", "none") })
		looptest.Until(t, "the operation runs", func() bool { return events.out.Load() == 1 })
		looptest.Check(t, client.Disconnect(ctx))
		looptest.Equal(t, "the operation finished", <-running == nil, graceful)
		storetest.Is(t, client.Ping(t.Context(), nil), mongo.ErrClientDisconnected)
		l.UntilOpen(0)
	}
}

func (s standalone) restartFailsNoLaterOperation(t *testing.T) {
	client := open(t, storetest.Start(t, 8), "db", uri(s.Addr(), "heartbeatFrequencyMS=500"))
	looptest.Together(t, 8, func(int) error { return client.Ping(t.Context(), nil) })
	looptest.Check(t, s.Restart())
	looptest.Together(t, 8, func(int) error { return client.Ping(t.Context(), nil) })
}

func TestTLSPasswordsAndTheGuardApply(t *testing.T) {
	server, l, ctx := startMongo(t, true, "--auth"), storetest.Start(t, 8), t.Context()
	secure := options.Client().SetTLSConfig(server.ClientTLS())
	looptest.Check(t, admin(ctx, observe(t, uri(server.Addr(), "").SetTLSConfig(server.ClientTLS())),
		"createUser", "app", "pwd", storetest.Password, "roles", bson.A{"root"}))
	insert := func(password, params string, more *options.ClientOptions) error {
		client := open(t, l, "db", uri("app:"+password+"@"+server.Addr(), params), more)
		return errOf(client.Database("d").Collection("c").InsertOne(ctx, doc()))
	}
	wantText := func(err error, text string) {
		t.Helper()
		if got := fmt.Sprint(err); !strings.Contains(got, text) || strings.Contains(got, "secret") {
			t.Errorf("got %v, want %q and no password", err, text)
		}
	}
	looptest.Check(t, insert(storetest.Password, "", secure))
	looptest.Equal(t, "sockets that the guard saw in time", l.Guarded.Load(), 2)

	err := insert("wrong-secret", "", secure)
	wantText(err, "AuthenticationFailed")
	plainErr := observe(t, uri("app:wrong-secret@"+server.Addr(), "").SetTLSConfig(server.ClientTLS())).Ping(ctx, nil)
	looptest.Equal(t, "the error's type", fmt.Sprintf("%T", err), fmt.Sprintf("%T", plainErr))

	wantText(insert(storetest.Password, "tls=true&serverSelectionTimeoutMS=2000", nil), "certificate")
	l.Refuse.Store(true)
	wantText(insert(storetest.Password, "serverSelectionTimeoutMS=1000", secure), storetest.ErrRefused.Error())
}

func TestConnectRefusesByName(t *testing.T) {
	l := storetest.Start(t, 4)
	l.Refuse.Store(true)
	for want, o := range map[string]*options.ClientOptions{
		"loadBalanced":          uri("127.0.0.1:1", "loadBalanced=true"),
		"AutoEncryptionOptions": uri("127.0.0.1:1", "").SetAutoEncryptionOptions(options.AutoEncryption()),
		"minPoolSize":           uri("127.0.0.1:1", "minPoolSize=3&maxPoolSize=2"),
		"error parsing uri":     uri("app:"+storetest.Password+"@127.0.0.1:port", ""),
	} {
		if _, err := mongopool.Connect(l.Loop, "db", o); !strings.Contains(fmt.Sprint(err), want) || strings.Contains(err.Error(), storetest.Password) {
			t.Errorf("got %v, want %q and no password", err, want)
		}
	}
}
