package httppool_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/berth/berth/loop"
)

// heat makes enough requests for url's route to get a handle, and its connection to count as quick.
func (r *rig) heat(url string) {
	for range 50 {
		_, err := r.fetch(url)
		r.must(err)
	}
}

func (r *rig) fetch(url string) (string, error) {
	resp, err := r.client.Do(r.request("GET", url, nil))
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return string(body), err
}

// A stallingContext holds up the reactor, which calls Err, until resume is closed.
type stallingContext struct {
	context.Context
	entered, resume chan struct{}
}

func (c stallingContext) Err() error {
	offerClose(c.entered)
	<-c.resume
	return context.Canceled
}

func TestHostInConstantUseNeedsNoReactor(t *testing.T) {
	r := newRig(t, plain, 4)
	url := r.serve(hello)
	for range 500 {
		r.heat(url)
		stall := stallingContext{t.Context(), make(chan struct{}), make(chan struct{})}
		r.loop.Requests() <- loop.Request{Peer: "stall", Context: stall, Reply: make(chan loop.Result, 1)}
		r.await("the reactor stalls", stall.entered)
		done := make(chan error, 1)
		go func() { _, err := r.fetch(url); done <- err }()
		r.until("a response or a message", func() bool { return len(done) > 0 || len(r.loop.Requests()) > 0 })
		unaided := len(done) > 0
		close(stall.resume)
		if r.must(<-done); unaided {
			return
		}
	}
	t.Error("every request needed the reactor")
}

func TestHostInConstantUseStillObeysItsPeer(t *testing.T) {
	t.Parallel()
	forEachTransport(t, func(r *rig) {
		url := r.serve(hello)
		r.heat(url)
		r.client.CloseIdleConnections()
		r.until("the idle connection closes", func() bool { return r.stats().Open == 0 })
		r.heat(url)
		r.must(r.loop.SetPeer(r.Context(), url, loop.PeerConfig{Paused: true}))
		if _, err := r.fetch(url); !errors.Is(err, loop.ErrPaused) {
			r.Errorf("a request to a paused host got %v", err)
		}
	})
}

// There are more hosts than cached routes, so some share a place.
func TestCachedRoutesLeadToTheirOwnHosts(t *testing.T) {
	t.Parallel()
	r := newRig(t, plain, 100)
	var urls []string
	for range 80 {
		urls = append(urls, r.serve(func(w http.ResponseWriter, req *http.Request) {
			io.WriteString(w, req.Context().Value(http.LocalAddrContextKey).(interface{ String() string }).String())
		}))
	}
	for _, url := range urls {
		for range 10 {
			if got, err := r.fetch(url); err != nil || "http://"+got != url {
				t.Fatalf("a request to %s was answered by %q, %v", url, got, err)
			}
		}
	}
}

func TestCancellingWorksOnAConnectionThatHasBeenQuick(t *testing.T) {
	t.Parallel()
	for _, sent := range []string{"", "part"} {
		r := newRig(t, plain, 1)
		ctx, cancel := context.WithCancel(t.Context())
		left := make(chan struct{})
		url := r.serve(func(w http.ResponseWriter, req *http.Request) {
			if !strings.HasSuffix(req.URL.Path, "/stall") {
				return
			}
			if sent == "" {
				cancel()
			} else {
				flush(w, sent)
			}
			<-req.Context().Done()
			close(left)
			panic(http.ErrAbortHandler)
		})
		r.heat(url)
		failure := make(chan error, 1)
		go func() {
			resp, err := r.client.Do(r.request("GET", url+"/stall", nil).WithContext(ctx))
			if cancel(); err == nil {
				_, err = io.ReadAll(resp.Body)
			}
			failure <- err
		}()
		r.await("the client leaves", left)
		if err := <-failure; !errors.Is(err, context.Canceled) {
			t.Errorf("after %q the request ended with %v", sent, err)
		}
	}
}
