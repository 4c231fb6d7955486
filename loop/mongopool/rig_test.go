package mongopool_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/event"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/berth/berth/bench/servers"
	"github.com/berth/berth/loop/internal/looptest"
	"github.com/berth/berth/loop/internal/storetest"
	"github.com/berth/berth/loop/mongopool"
)

func startMongo(t *testing.T, withTLS bool, args ...string) *servers.Server {
	return servers.ForTest(t, func() (*servers.Server, error) {
		return servers.Mongo(withTLS, append(args, "--setParameter", "enableTestCommands=1")...)
	})
}

func uri(hosts, params string) *options.ClientOptions {
	return options.Client().ApplyURI("mongodb://" + hosts + "/?" + params)
}

func open(t *testing.T, l *storetest.Loop, name string, o ...*options.ClientOptions) *mongo.Client {
	client, err := mongopool.Connect(l.Loop, name, o...)
	looptest.Check(t, err)
	t.Cleanup(func() { disconnect(client) })
	return client
}

// observe returns a client outside any loop.
func observe(t *testing.T, o *options.ClientOptions) *mongo.Client {
	client, err := mongo.Connect(o)
	looptest.Check(t, err)
	t.Cleanup(func() { disconnect(client) })
	return client
}

func disconnect(client *mongo.Client) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	client.Disconnect(ctx)
}

// doc makes a document of keys and values by turns.
func doc(pairs ...any) (d bson.D) {
	for i := 0; i < len(pairs); i += 2 {
		d = append(d, bson.E{Key: pairs[i].(string), Value: pairs[i+1]})
	}
	return append(bson.D{}, d...)
}

func admin(ctx context.Context, client *mongo.Client, pairs ...any) error {
	return client.Database("admin").RunCommand(ctx, doc(pairs...)).Err()
}

// failNext makes the server treat the next of app's commands with that name as data says.
func failNext(t *testing.T, observer *mongo.Client, app, command string, data ...any) {
	looptest.Check(t, admin(t.Context(), observer, "configureFailPoint", "failCommand", "mode", doc("times", 1),
		"data", doc(append(data, "appName", app, "failCommands", bson.A{command})...)))
}

func errOf[T any](_ T, err error) error { return err }

// A tally counts a client's events.
type tally struct{ created, closed, out, in, cleared, heartbeats, failedHeartbeats atomic.Int64 }

func (c *tally) options() *options.ClientOptions {
	counters := map[string]*atomic.Int64{
		event.ConnectionCreated: &c.created, event.ConnectionClosed: &c.closed, event.ConnectionCheckedOut: &c.out,
		event.ConnectionCheckedIn: &c.in, event.ConnectionPoolCleared: &c.cleared,
	}
	return options.Client().SetPoolMonitor(&event.PoolMonitor{Event: func(e *event.PoolEvent) {
		if counter := counters[e.Type]; counter != nil {
			counter.Add(1)
		}
	}}).SetServerMonitor(&event.ServerMonitor{
		ServerHeartbeatSucceeded: func(*event.ServerHeartbeatSucceededEvent) { c.heartbeats.Add(1) },
		ServerHeartbeatFailed:    func(*event.ServerHeartbeatFailedEvent) { c.failedHeartbeats.Add(1) },
	})
}
