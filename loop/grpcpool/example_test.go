package grpcpool_test

import (
	"context"
	"fmt"
	"log"
	"net"

	"github.com/berth/berth/loop"
	"github.com/berth/berth/loop/grpcpool"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
)

// Three back ends take turns on two slots.
func Example() {
	cfg := loop.DefaultConfig()
	cfg.MaxConnections = 2
	l, err := loop.New(cfg)
	if err != nil {
		log.Fatal(err)
	}
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	go l.Run(ctx)

	server := grpc.NewServer()
	defer server.Stop()
	grpc_health_v1.RegisterHealthServer(server, health.NewServer())

	backends := grpcpool.New(l, grpc.WithTransportCredentials(insecure.NewCredentials()))
	for range 3 {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			log.Fatal(err)
		}
		go server.Serve(listener)

		client := grpc_health_v1.NewHealthClient(backends.Conn(listener.Addr().String()))
		reply, err := client.Check(ctx, &grpc_health_v1.HealthCheckRequest{})
		fmt.Println(reply.GetStatus(), err)
	}
	// Output:
	// SERVING <nil>
	// SERVING <nil>
	// SERVING <nil>
}
