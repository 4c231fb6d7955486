package mongopool_test

import (
	"context"
	"fmt"
	"log"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/berth/berth/loop"
	"github.com/berth/berth/loop/mongopool"
)

func Example() {
	ctx := context.Background()
	l, err := loop.New(loop.DefaultConfig())
	if err != nil {
		log.Fatal(err)
	}
	go l.Run(ctx)

	opts := options.Client().ApplyURI("mongodb://127.0.0.1/?maxPoolSize=20")
	client, err := mongopool.Connect(l, "orders", opts)
	if err != nil {
		log.Fatal(err)
	}
	defer client.Disconnect(ctx)

	fmt.Println(client.Database("shop").Collection("orders").CountDocuments(ctx, bson.D{}))
}
