package otel_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/berth/berth/loop"
	"github.com/berth/berth/loop/httppool"
)

// traceWaits makes a span of each wait for a connection, as a child of the span that
// waited. One hook covers HTTP requests, queries, gRPC calls and plain checkouts.
func traceWaits(tracer trace.Tracer) loop.Option {
	return loop.WithWaitHook(func(ctx context.Context, w loop.Wait) {
		if !trace.SpanFromContext(ctx).IsRecording() {
			return
		}
		_, span := tracer.Start(ctx, "berth.wait",
			trace.WithTimestamp(time.Now().Add(-w.Duration)),
			trace.WithAttributes(attribute.String("berth.peer", w.Peer), attribute.Stringer("berth.stage", w.Stage)))
		if w.Err != nil {
			span.SetStatus(codes.Error, w.Err.Error())
		}
		span.End()
	})
}

func Example() {
	spans := tracetest.NewSpanRecorder()
	tracer := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans)).Tracer("example")

	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer server.Close()

	cfg := loop.DefaultConfig()
	cfg.MaxConnections = 1
	l, err := loop.New(cfg, traceWaits(tracer))
	if err != nil {
		log.Fatal(err)
	}
	ctx, stop := context.WithTimeout(context.Background(), time.Minute)
	defer stop()
	go l.Run(ctx)
	client := &http.Client{Transport: httppool.NewTransport(l)}

	// Something else holds the only slot for a while.
	other, err := l.DialContext(ctx, "tcp", server.Listener.Addr().String())
	if err != nil {
		log.Fatal(err)
	}
	time.AfterFunc(500*time.Millisecond, func() { other.Close() })

	ctx, span := tracer.Start(ctx, "GET /")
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

	wait, request := spans.Ended()[0], spans.Ended()[1]
	attributes := attribute.NewSet(wait.Attributes()...)
	stage, _ := attributes.Value("berth.stage")
	fmt.Printf("%s, for a %s\n", wait.Name(), stage.AsString())
	fmt.Printf("within %s: %v\n", request.Name(), wait.Parent().Equal(request.SpanContext()))
	// Output:
	// berth.wait, for a slot
	// within GET /: true
}
