package clients

import (
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/berth/berth/loop"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func startLoop(t *testing.T, maxConnections int) *loop.Loop {
	cfg := loop.DefaultConfig()
	cfg.MaxConnections = maxConnections
	l, err := loop.New(cfg)
	check(t, err)
	go l.Run(t.Context())
	t.Cleanup(func() { <-l.Done() })
	return l
}

func stats(t *testing.T, l *loop.Loop) loop.Stats {
	s, err := l.Stats(t.Context())
	check(t, err)
	return s
}

// newServer returns a server that has yet to be started.
func newServer(t *testing.T, handler http.HandlerFunc) *httptest.Server {
	s := httptest.NewUnstartedServer(handler)
	s.Config.ErrorLog = log.New(io.Discard, "", 0)
	t.Cleanup(func() {
		s.CloseClientConnections()
		s.Close()
	})
	return s
}

func serve(t *testing.T, handler http.HandlerFunc) string {
	s := newServer(t, handler)
	s.Start()
	return s.URL
}
