package grpcpool_test

import (
	"context"
	"io"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/berth/berth/loop"
	"github.com/berth/berth/loop/grpcpool"
	"github.com/berth/berth/loop/internal/looptest"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
)

const (
	patience = 30 * time.Second
	brief    = 50 * time.Millisecond
)

var plain = grpc.WithTransportCredentials(insecure.NewCredentials())

// Short names for the helpers that nearly every line uses.
var must, within, eventually = looptest.Check, looptest.Within, looptest.Until

func wantCode(t *testing.T, err error, want codes.Code) {
	t.Helper()
	if status.Code(err) != want {
		t.Errorf("got %v, want %v", err, want)
	}
}

// A runningLoop lasts until its test ends, or until stop.
type runningLoop struct {
	*loop.Loop
	stop func()
}

func startLoop(t *testing.T, slots int, opts ...loop.Option) runningLoop {
	t.Helper()
	cfg := looptest.Capped(slots)
	cfg.RetryBackoff = time.Millisecond
	l := looptest.Must(loop.New(cfg, opts...))
	return runningLoop{l, looptest.Run(t, l)}
}

func (l runningLoop) stats(t *testing.T) loop.Stats {
	t.Helper()
	return looptest.Stats(t, l.Loop)
}

func (l runningLoop) client(target string, opts ...grpc.DialOption) pb.TestServiceClient {
	return pb.NewTestServiceClient(grpcpool.New(l.Loop, append([]grpc.DialOption{plain}, opts...)...).Conn(target))
}

// A server answers with the address on which it was reached, and echoes streams.
type server struct {
	pb.UnimplementedTestServiceServer
	*grpc.Server
	accepted, calls atomic.Int64
}

func newServer(t *testing.T, opts ...grpc.ServerOption) *server {
	s := &server{Server: grpc.NewServer(opts...)}
	pb.RegisterTestServiceServer(s.Server, s)
	t.Cleanup(s.Stop)
	return s
}

// listen serves on a free loopback port.
func (s *server) listen(t *testing.T) string { return s.listenOn(t, "tcp", "127.0.0.1:0") }

func (s *server) listenOn(t *testing.T, network, addr string) string {
	t.Helper()
	ln, err := net.Listen(network, addr)
	must(t, err)
	go s.Serve(countingListener{ln, &s.accepted})
	return ln.Addr().String()
}

type countingListener struct {
	net.Listener
	accepted *atomic.Int64
}

func (ln countingListener) Accept() (net.Conn, error) {
	conn, err := ln.Listener.Accept()
	if err == nil {
		ln.accepted.Add(1)
	}
	return conn, err
}

func (s *server) UnaryCall(ctx context.Context, req *pb.SimpleRequest) (*pb.SimpleResponse, error) {
	s.calls.Add(1)
	if want := req.GetResponseStatus(); want != nil {
		return nil, status.Error(codes.Code(want.Code), want.Message)
	}
	caller, _ := peer.FromContext(ctx)
	md, _ := metadata.FromIncomingContext(ctx)
	grpc.SetTrailer(ctx, metadata.MD{"echo": md["echo"]})
	return &pb.SimpleResponse{ServerId: caller.LocalAddr.String(), Hostname: md[":authority"][0]}, nil
}

// EmptyCall never answers.
func (s *server) EmptyCall(ctx context.Context, _ *pb.Empty) (*pb.Empty, error) {
	<-ctx.Done()
	return nil, status.FromContextError(ctx.Err()).Err()
}

func (s *server) StreamingOutputCall(req *pb.StreamingOutputCallRequest, stream pb.TestService_StreamingOutputCallServer) error {
	for range req.ResponseParameters {
		if err := stream.Send(&pb.StreamingOutputCallResponse{}); err != nil {
			return err
		}
	}
	return nil
}

func (s *server) StreamingInputCall(stream pb.TestService_StreamingInputCallServer) error {
	for n := int32(0); ; n++ {
		if _, err := stream.Recv(); err == io.EOF {
			return stream.SendAndClose(&pb.StreamingInputCallResponse{AggregatedPayloadSize: n})
		} else if err != nil {
			return err
		}
	}
}

func (s *server) FullDuplexCall(stream pb.TestService_FullDuplexCallServer) error {
	for {
		req, err := stream.Recv()
		if err == nil {
			err = stream.Send(&pb.StreamingOutputCallResponse{Payload: req.Payload})
		}
		if err == io.EOF {
			return nil
		} else if err != nil {
			return err
		}
	}
}

func unary(ctx context.Context, c pb.TestServiceClient, opts ...grpc.CallOption) error {
	_, err := c.UnaryCall(ctx, &pb.SimpleRequest{}, opts...)
	return err
}

func echo(stream pb.TestService_FullDuplexCallClient) error {
	if err := stream.Send(&pb.StreamingOutputCallRequest{}); err != nil && err != io.EOF {
		return err
	}
	_, err := stream.Recv()
	return err
}

func expectEnd(_ *pb.StreamingOutputCallResponse, err error) error {
	if err == io.EOF {
		return nil
	}
	return status.Errorf(codes.DataLoss, "the stream ended with %v", err)
}

// kinds makes a whole call of each kind.
var kinds = []func(context.Context, pb.TestServiceClient, ...grpc.CallOption) error{
	unary,
	func(ctx context.Context, c pb.TestServiceClient, opts ...grpc.CallOption) error {
		stream, err := c.StreamingOutputCall(ctx, &pb.StreamingOutputCallRequest{ResponseParameters: []*pb.ResponseParameters{{}, {}}}, opts...)
		for i := 0; i < 2 && err == nil; i++ {
			_, err = stream.Recv()
		}
		if err != nil {
			return err
		}
		return expectEnd(stream.Recv())
	},
	func(ctx context.Context, c pb.TestServiceClient, opts ...grpc.CallOption) error {
		stream, err := c.StreamingInputCall(ctx, opts...)
		if err != nil {
			return err
		}
		for range 2 {
			stream.Send(&pb.StreamingInputCallRequest{})
		}
		reply, err := stream.CloseAndRecv()
		if err == nil && reply.AggregatedPayloadSize != 2 {
			return status.Errorf(codes.DataLoss, "%d of 2 messages arrived", reply.AggregatedPayloadSize)
		}
		return err
	},
	func(ctx context.Context, c pb.TestServiceClient, opts ...grpc.CallOption) error {
		stream, err := c.FullDuplexCall(ctx, opts...)
		if err == nil {
			err = echo(stream)
		}
		if err != nil {
			return err
		}
		stream.CloseSend()
		return expectEnd(stream.Recv())
	},
}
