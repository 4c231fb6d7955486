package httppool_test

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/berth/berth/loop"
	"github.com/berth/berth/loop/httppool"
	"github.com/berth/berth/loop/internal/looptest"
)

// cappedServer returns a server, not yet started, that may have the given number of clients.
func cappedServer(t *testing.T, clients int, handle http.HandlerFunc) (*httptest.Server, *loop.Loop) {
	t.Helper()
	cfg := loop.DefaultConfig()
	cfg.MaxInbound = clients
	l := looptest.Must(loop.New(cfg))
	stop := looptest.Run(t, l)
	ln := looptest.Must(l.ListenContext(t.Context(), "tcp", "127.0.0.1:0"))
	server := &httptest.Server{Listener: ln, Config: &http.Server{Handler: handle, ConnState: httppool.ConnState}}
	t.Cleanup(func() {
		stop()
		server.Close()
	})
	return server, l
}

func sayDone(w http.ResponseWriter, _ *http.Request) { io.WriteString(w, "done") }

// getAsNewClient leaves its connection open.
func getAsNewClient(t *testing.T, server *httptest.Server, path string) error {
	transport := server.Client().Transport.(*http.Transport).Clone()
	t.Cleanup(transport.CloseIdleConnections)
	resp, err := (&http.Client{Transport: transport, Timeout: 20 * time.Second}).Get(server.URL + path)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if body, err := io.ReadAll(resp.Body); err != nil || string(body) != "done" {
		return fmt.Errorf("got %q, %v", body, err)
	}
	return nil
}

func TestIdleAndSilentClientsGiveWayButARequestDoesNot(t *testing.T) {
	t.Parallel()
	looptest.SideBySide(t, []string{"plain", "tls", "h2"}, func(t *testing.T, protocol string) {
		entered, finish := make(chan struct{}), make(chan struct{})
		server, l := cappedServer(t, 2, func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/slow" {
				close(entered)
				select {
				case <-finish:
				case <-r.Context().Done():
				}
			}
			sayDone(w, r)
		})
		if server.EnableHTTP2 = protocol == "h2"; protocol == "plain" {
			server.Start()
		} else {
			server.TLS = &tls.Config{}
			server.StartTLS()
		}
		slow := make(chan error, 1)
		go func() { slow <- getAsNewClient(t, server, "/slow") }()
		<-entered
		silent, err := net.Dial("tcp", server.Listener.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		defer silent.Close()
		for range 2 {
			if err := getAsNewClient(t, server, "/"); err != nil {
				t.Fatal(err)
			}
		}
		if close(finish); <-slow != nil {
			t.Error("the request in progress was cut off")
		}
		if stats, _ := l.Stats(t.Context()); stats.PeakOpen != 2 || stats.EvictedDirect != 2 {
			t.Errorf("%d connections were open at once, and %d were evicted; want 2 and 2", stats.PeakOpen, stats.EvictedDirect)
		}
	})
}

func TestClientWhoseHeaderIsOnItsWayDoesNotGiveWay(t *testing.T) {
	t.Parallel()
	server, _ := cappedServer(t, 1, sayDone)
	server.Start()
	c, err := net.Dial("tcp", server.Listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	replies := bufio.NewReader(c)
	readReply := func() {
		resp, err := http.ReadResponse(replies, nil)
		if err != nil {
			t.Fatal(err)
		}
		io.Copy(io.Discard, resp.Body)
	}
	io.WriteString(c, "GET / HTTP/1.1\r\nHost: test\r\n\r\n")
	readReply()

	rival := make(chan error, 1)
	io.WriteString(c, "GET / HTTP/1.1\r\nHost: test\r\n")
	for i := range 12 {
		io.WriteString(c, "Trickle: on\r\n")
		if time.Sleep(200 * time.Millisecond); i == 1 {
			go func() { rival <- getAsNewClient(t, server, "/") }()
		}
	}
	io.WriteString(c, "\r\n")
	readReply()
	if err := <-rival; err != nil {
		t.Fatal(err)
	}
}
