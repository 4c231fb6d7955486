package clients

import (
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/berth/berth/bench/internal/testloop"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

var startLoop, stats = testloop.Capped, testloop.Stats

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
