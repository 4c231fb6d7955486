package otel_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"time"

	"go.opentelemetry.io/otel/attribute"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/berth/berth/loop"
	"github.com/berth/berth/loop/httppool"
)

// traceWait adds the wait for conn to ctx's span, as a child. Call it right after
// Checkout, or from an HTTP request's GotConn hook.
func traceWait(ctx context.Context, tracer trace.Tracer, conn *loop.Conn) {
	if conn.Stage() == loop.StageNone {
		return // a connection was ready
	}
	_, span := tracer.Start(ctx, "berth.wait",
		trace.WithTimestamp(time.Now().Add(-conn.Waited())),
		trace.WithAttributes(attribute.Stringer("berth.stage", conn.Stage())))
	span.End()
}

func Example() {
	spans := tracetest.NewSpanRecorder()
	tracer := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans)).Tracer("example")

	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer server.Close()

	cfg := loop.DefaultConfig()
	cfg.MaxConnections = 1
	pool, err := loop.New(cfg)
	if err != nil {
		log.Fatal(err)
	}
	ctx, stop := context.WithTimeout(context.Background(), time.Minute)
	defer stop()
	go pool.Run(ctx)
	client := &http.Client{Transport: httppool.NewTransport(pool)}

	// Something else holds the only slot for a while.
	other, err := pool.DialContext(ctx, "tcp", server.Listener.Addr().String())
	if err != nil {
		log.Fatal(err)
	}
	time.AfterFunc(500*time.Millisecond, func() { other.Close() })

	ctx, span := tracer.Start(ctx, "GET /")
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GotConn: func(info httptrace.GotConnInfo) {
			if conn, ok := info.Conn.(*loop.Conn); ok {
				traceWait(ctx, tracer, conn)
			}
		},
	})
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, server.URL, nil)
	if err != nil {
		log.Fatal(err)
	}
	resp, err := client.Do(req)
	if err != nil {
		log.Fatal(err)
	}
	resp.Body.Close()
	span.End()

	for _, s := range spans.Ended() {
		fmt.Println(s.Name())
		for _, a := range s.Attributes() {
			fmt.Printf("  %s = %s\n", a.Key, a.Value.AsString())
		}
	}
	// Output:
	// berth.wait
	//   berth.stage = slot
	// GET /
}
