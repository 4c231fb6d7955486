package clients

import (
	"context"
	"errors"
	"io"
	"net/http"
	"testing"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/berth/berth/loop/httppool"
)

type text = wrapperspb.StringValue

const echoProcedure = "/test.Echo/Echo"

// echoThenFail returns each message, and then an error that only trailers can carry.
func echoThenFail(_ context.Context, stream *connect.BidiStream[text, text]) error {
	for {
		message, err := stream.Receive()
		if errors.Is(err, io.EOF) {
			return connect.NewError(connect.CodeAborted, errors.New("the end"))
		}
		if err == nil {
			err = stream.Send(message)
		}
		if err != nil {
			return err
		}
	}
}

func TestConnectStreamsBothWaysOverClearHTTP2(t *testing.T) {
	clearHTTP2 := new(http.Protocols)
	clearHTTP2.SetUnencryptedHTTP2(true)
	s, l := newServer(t, connect.NewBidiStreamHandler(echoProcedure, echoThenFail).ServeHTTP), startLoop(t, 1)
	s.Config.Protocols = clearHTTP2
	s.Start()
	pooled := &http.Client{Transport: httppool.NewTransport(l, httppool.WithSettings(&http.Transport{Protocols: clearHTTP2}))}

	// With a cap of one, the two protocols' streams must share a connection.
	streams := []*connect.BidiStreamForClient[text, text]{
		connect.NewClient[text, text](pooled, s.URL+echoProcedure).CallBidiStream(t.Context()),
		connect.NewClient[text, text](pooled, s.URL+echoProcedure, connect.WithGRPC()).CallBidiStream(t.Context()),
	}
	for _, word := range []string{"one", "two"} {
		for _, stream := range streams {
			check(t, stream.Send(wrapperspb.String(word)))
			if reply, err := stream.Receive(); reply.GetValue() != word {
				t.Fatalf("sent %q, got %v, %v", word, reply, err)
			}
		}
	}
	for _, stream := range streams {
		check(t, stream.CloseRequest())
		if _, err := stream.Receive(); connect.CodeOf(err) != connect.CodeAborted {
			t.Error("the stream ended with", err)
		}
		check(t, stream.CloseResponse())
	}
	if s := stats(t, l); s.Dials != 1 || s.Leased != 0 {
		t.Errorf("%d dials, and %d connections still leased", s.Dials, s.Leased)
	}
}
