package mongopool_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readpref"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"

	"github.com/berth/berth/loop/internal/looptest"
	"github.com/berth/berth/loop/internal/storetest"
)

func TestReplicaSet(t *testing.T) {
	var addrs []string
	var members bson.A
	for i := range 3 {
		addrs = append(addrs, startMongo(t, false, "--replSet", "set").Addr())
		members = append(members, doc("_id", i, "host", addrs[i]))
	}
	looptest.Check(t, admin(t.Context(), observe(t, uri(addrs[0], "directConnection=true")), "replSetInitiate",
		doc("_id", "set", "members", members, "settings", doc("electionTimeoutMillis", 3000, "heartbeatIntervalMillis", 200))))
	hosts := strings.Join(addrs, ",")
	t.Run("BehavesAsTheDriver", func(t *testing.T) { behavesAsTheDriver(t, hosts) })
	t.Run("WritesOutliveAStepDown", func(t *testing.T) { writesOutliveAStepDown(t, hosts) })
}

func behavesAsTheDriver(t *testing.T, hosts string) {
	ctx := looptest.Within(t, 2*looptest.Patience)
	const params = "replicaSet=set&appName=parity&compressors=snappy&maxPoolSize=1"
	plain, ours := observe(t, uri(hosts, params)), open(t, storetest.Start(t, 2), "db", uri(hosts, params))
	count := func(c *mongo.Collection) string { return fmt.Sprint(c.CountDocuments(ctx, doc())) }
	transact := func(c *mongo.Collection, id int, result error) error {
		return c.Database().Client().UseSession(ctx, func(ctx context.Context) error {
			return errOf(mongo.SessionFromContext(ctx).WithTransaction(ctx, func(ctx context.Context) (any, error) {
				return nil, errors.Join(errOf(c.InsertOne(ctx, doc("_id", id))), errOf(c.InsertOne(ctx, doc("_id", -id))), result)
			}))
		})
	}
	for _, step := range []struct {
		name, want string
		run        func(*mongo.Collection) any
	}{
		{"insert", "<nil>", func(c *mongo.Collection) any {
			return errOf(c.InsertMany(ctx, []bson.D{doc("_id", 1), doc("_id", 2), doc("_id", 3), doc("_id", 4), doc("_id", 5)}))
		}},
		{"server's error", "true", func(c *mongo.Collection) any {
			return mongo.IsDuplicateKeyError(errOf(c.InsertOne(ctx, doc("_id", 1))))
		}},
		{"cursor", "5 <nil>", func(c *mongo.Collection) any {
			var all []bson.D
			cursor, err := c.Find(ctx, doc(), options.Find().SetBatchSize(2))
			looptest.Check(t, err)
			err = cursor.All(ctx, &all)
			return fmt.Sprint(len(all), err)
		}},
		{"transaction", "<nil> 7 <nil>", func(c *mongo.Collection) any { return fmt.Sprint(transact(c, 6, nil), " ", count(c)) }},
		{"aborted transaction", "no 7 <nil>", func(c *mongo.Collection) any { return fmt.Sprint(transact(c, 7, errors.New("no")), " ", count(c)) }},
		{"change stream", "true 8", func(c *mongo.Collection) any {
			stream, err := c.Watch(ctx, mongo.Pipeline{})
			looptest.Check(t, err)
			defer stream.Close(ctx)
			looptest.Check(t, errOf(c.InsertOne(ctx, doc("_id", 8))))
			return fmt.Sprint(stream.Next(ctx), stream.Current.Lookup("documentKey", "_id").Int32())
		}},
		{"retried write", "<nil> 9 <nil>", func(c *mongo.Collection) any {
			failNext(t, plain, "parity", "insert", "closeConnection", true)
			return fmt.Sprint(errOf(c.InsertOne(ctx, doc("_id", 9))), " ", count(c))
		}},
		{"unacknowledged write", "<nil> 10 <nil>", func(c *mongo.Collection) any {
			hasty := c.Clone(options.Collection().SetWriteConcern(writeconcern.Unacknowledged()))
			return fmt.Sprint(errOf(hasty.InsertOne(ctx, doc("_id", 10))), " ", count(c))
		}},
		{"secondary", "<nil>", func(c *mongo.Collection) any { return c.Database().Client().Ping(ctx, readpref.Secondary()) }},
		{"timeout", "true 10 <nil>", func(c *mongo.Collection) any {
			failNext(t, plain, "parity", "find", "blockConnection", true, "blockTimeMS", 1500)
			return fmt.Sprint(mongo.IsTimeout(c.FindOne(looptest.Within(t, 10*storetest.Brief), doc()).Err()), " ", count(c))
		}},
	} {
		looptest.Equal(t, step.name+", the driver's", fmt.Sprint(step.run(plain.Database("plain").Collection("c"))), step.want)
		looptest.Equal(t, step.name, fmt.Sprint(step.run(ours.Database("ours").Collection("c"))), step.want)
	}
}

func writesOutliveAStepDown(t *testing.T, hosts string) {
	const writers = 8
	ctx, l := looptest.Within(t, 2*looptest.Patience), storetest.Start(t, 6)
	observer := observe(t, uri(hosts, "replicaSet=set"))
	primary := func() string {
		hello, err := observer.Database("admin").RunCommand(ctx, doc("hello", 1)).Raw()
		looptest.Check(t, err)
		return hello.Lookup("me").StringValue()
	}
	c := open(t, l, "db", uri(hosts, "replicaSet=set&w=majority")).Database("stepdown").Collection("c")
	var written atomic.Int64
	var stop atomic.Bool
	var results []<-chan error
	for range writers {
		results = append(results, looptest.Aside(func() (err error) {
			for err == nil && !stop.Load() {
				_, err = c.UpdateOne(ctx, doc("_id", 1), doc("$inc", doc("n", int64(1))), options.UpdateOne().SetUpsert(true))
				written.Add(1)
			}
			return err
		}))
	}
	writeMore := func() {
		goal := written.Load() + 5*writers
		looptest.Until(t, "more is written", func() bool { return written.Load() >= goal })
	}
	writeMore()
	old := primary()
	looptest.Check(t, admin(ctx, observer, "replSetStepDown", 60, "secondaryCatchUpPeriodSecs", 30))
	looptest.Until(t, "there is a new primary", func() bool { return primary() != old })
	writeMore()
	stop.Store(true)
	for _, result := range results {
		looptest.Check(t, <-result)
	}
	counter, err := c.FindOne(ctx, doc()).Raw()
	looptest.Check(t, err)
	looptest.Equal(t, "writes", counter.Lookup("n").Int64(), written.Load())
}
