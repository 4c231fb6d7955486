package grpcpool_test

import (
	"context"
	"fmt"
	"log"
	"net"
	"time"

	"github.com/berth/berth/loop"
	"github.com/berth/berth/loop/grpcpool"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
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

func ExampleNew() {
	var l *loop.Loop // a running loop
	target := "127.0.0.1:8443"

	creds := grpc.WithTransportCredentials(credentials.NewTLS(nil))
	backends := grpcpool.New(l, creds)                              // takes grpc.NewClient's options
	client := grpc_health_v1.NewHealthClient(backends.Conn(target)) // opens nothing; needs no closing

	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	fmt.Println(client.Check(ctx, &grpc_health_v1.HealthCheckRequest{}))
}
