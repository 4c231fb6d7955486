package grpcpool

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"reflect"
	"strconv"
	"testing"
	"testing/iotest"
	"time"

	"github.com/berth/berth/loop"
	"golang.org/x/net/http2"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
)

var noTLS = grpc.WithTransportCredentials(insecure.NewCredentials())

// This fails when grpc-go moves a field that readSettings needs, or changes its meaning.
func TestSettingsAreReadFromOptions(t *testing.T) {
	stock, err := readSettings("shop.test", []grpc.DialOption{noTLS})
	if err != nil || !stock.usesStockDNS() || !stock.useProxy || stock.localDNS || stock.dialer != nil || stock.creds == nil || stock.target.Endpoint() != "shop.test" {
		t.Fatalf("got %+v, %v", stock, err)
	}
	s, err := readSettings("dns://127.0.0.1/shop.test", []grpc.DialOption{
		grpc.WithCredentialsBundle(insecure.NewBundle()), grpc.WithNoProxy(), grpc.WithLocalDNSResolution(), grpc.WithDisableHealthCheck(),
		grpc.WithContextDialer(takeSocket), grpc.WithIdleTimeout(time.Hour), grpc.WithDefaultServiceConfig("{}"),
	})
	if err != nil || s.usesStockDNS() || s.useProxy || !s.localDNS || !s.healthCheckDisabled || s.dialer == nil || s.bundle == nil ||
		s.idleTimeout != time.Hour || *s.serviceConfig != "{}" || s.backoff.Backoff(0) != time.Second {
		t.Fatalf("got %+v, %v", s, err)
	}
}

// readerConn is a connection that can only be read.
type readerConn struct {
	net.Conn
	r io.Reader
}

func (c readerConn) Read(p []byte) (int, error) { return c.r.Read(p) }

func TestStreamLimitIsSeenHoweverFramesAreSplit(t *testing.T) {
	var decoy, wire bytes.Buffer
	limit := func(to *bytes.Buffer, n uint32) {
		http2.NewFramer(to, nil).WriteSettings(http2.Setting{ID: http2.SettingMaxFrameSize, Val: 1 << 14}, http2.Setting{ID: http2.SettingMaxConcurrentStreams, Val: n})
	}
	framer := http2.NewFramer(&wire, nil)
	limit(&decoy, 99)
	limit(&wire, 3)
	framer.WriteSettingsAck()
	framer.WriteData(1, false, nil)
	framer.WriteGoAway(1, http2.ErrCodeNo, make([]byte, 5000))
	limit(&wire, 7)
	framer.WriteData(1, false, decoy.Bytes())
	for _, r := range []io.Reader{bytes.NewReader(wire.Bytes()), iotest.OneByteReader(bytes.NewReader(wire.Bytes()))} {
		c := &watchedConn{Conn: readerConn{r: r}, session: new(session)}
		if got, _ := io.ReadAll(c); !bytes.Equal(got, wire.Bytes()) || c.session.streamLimit.Load() != 7 {
			t.Errorf("read %d of %d bytes, and the limit is %d", len(got), wire.Len(), c.session.streamLimit.Load())
		}
	}
}

// grpc-go pings at most every 10 s, so this looks at the interval in place of waiting.
func TestPingsStaySlowerAfterTheChannelHasClosed(t *testing.T) {
	l, err := loop.New(loop.DefaultConfig())
	if err != nil {
		t.Fatal(err)
	}
	go l.Run(t.Context())
	scold := func(context.Context, string) (net.Conn, error) {
		client, server := net.Pipe()
		go func() {
			defer server.Close()
			io.CopyN(io.Discard, server, int64(len(http2.ClientPreface)))
			framer := http2.NewFramer(server, server)
			framer.WriteSettings()
			for frame, err := framer.ReadFrame(); err == nil; frame, err = framer.ReadFrame() {
				if frame.Header().Type == http2.FrameHeaders {
					framer.WriteGoAway(frame.Header().StreamID, http2.ErrCodeEnhanceYourCalm, []byte("too_many_pings"))
					return
				}
			}
		}()
		return client, nil
	}
	const target = "passthrough:///shop"
	p := New(l, noTLS, grpc.WithContextDialer(scold), grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: time.Minute}))
	for _, want := range []time.Duration{2 * time.Minute, 4 * time.Minute} {
		stream, err := p.Conn(target).NewStream(t.Context(), &grpc.StreamDesc{ServerStreams: true}, "/shop/Watch")
		if err != nil || errors.Is(stream.RecvMsg(nil), io.EOF) {
			t.Fatal(err)
		}
		l.CloseIdle(t.Context(), "grpc://shop:443")
		for end := time.Now().Add(30 * time.Second); p.channels.get(target) != nil; time.Sleep(10 * time.Millisecond) {
			if time.Now().After(end) {
				t.Fatal("the channel stays open")
			}
		}
		ch, err := p.hold(target)
		if err != nil {
			t.Fatal(err)
		}
		var got time.Duration
		if copyField(reflect.ValueOf(ch.client).Elem(), "keepaliveParams.Time", reflect.ValueOf(&got).Elem()); got != want {
			t.Errorf("the next channel pings every %v, want %v", got, want)
		}
		ch.release()
	}
}

func TestTableRemembersABoundedNumber(t *testing.T) {
	var remembered table[int]
	for i := range 2 * maxRemembered {
		if remembered.remember(strconv.Itoa(i), &i); remembered.get(strconv.Itoa(i)) != &i {
			t.Fatalf("entry %d is missing", i)
		}
	}
	total := 0
	for i := range remembered.shards {
		total += len(*remembered.shards[i].Load())
	}
	if total != maxRemembered {
		t.Errorf("it has %d entries, want %d", total, maxRemembered)
	}
}
