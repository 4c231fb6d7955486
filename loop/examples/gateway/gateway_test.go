package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"
)

func TestEveryBackendIsReachedWithinTheCap(t *testing.T) {
	var out, errs strings.Builder
	if code := run(t.Context(), nil, &out, &errs); code != 0 {
		t.Fatalf("exit %d: %s", code, &errs)
	}
	var peak, evicted int
	_, err := fmt.Sscanf(out.String(), "400 clients reached 2000 back ends with at most %d connections open; %d idle", &peak, &evicted)
	if err != nil || peak > 200 || evicted < 2000-200 {
		t.Fatalf("%v: %s", err, &out)
	}
}

func TestListenServesUntilInterrupted(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	printed, out := io.Pipe()
	exit := make(chan int, 1)
	go func() {
		defer out.Close()
		exit <- run(ctx, strings.Fields("-cap 2 -backends 3 -clients 2 -listen 127.0.0.1:0"), out, t.Output())
	}()
	var url string
	for lines := bufio.NewScanner(printed); url == "" && lines.Scan(); {
		_, url, _ = strings.Cut(strings.TrimSuffix(lines.Text(), "/0/hello"), "curl ")
	}
	for path, want := range map[string]string{
		"/2/a%2Fb":         "backend-2 served /a%2Fb\n",
		"/3/hello":         "there is no back end of that name\n",
		"/127.0.0.1/hello": "there is no back end of that name\n",
	} {
		resp, err := http.Get(url + path)
		if err != nil {
			t.Fatal(err)
		}
		body, _ := io.ReadAll(resp.Body)
		if resp.Body.Close(); string(body) != want {
			t.Errorf("%s: got %q, want %q", path, body, want)
		}
	}
	if interrupt(); <-exit != 0 {
		t.Error("an interrupt ended it with an error")
	}
}

func TestBadInputIsNamed(t *testing.T) {
	for args, want := range map[string]string{"-cap 1": "-cap", "-backends 0": "-backends", "-clients 9999": "-clients", "extra": "extra"} {
		var errs strings.Builder
		if code := run(t.Context(), strings.Fields(args), io.Discard, &errs); code != 2 || !strings.Contains(errs.String(), want) {
			t.Errorf("%s: exit %d: %s", args, code, &errs)
		}
	}
}

func TestLowDescriptorLimitIsNamed(t *testing.T) {
	var was syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &was); err != nil {
		t.Fatal(err)
	}
	if err := syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 256, Max: was.Max}); err != nil {
		t.Fatal(err)
	}
	defer syscall.Setrlimit(syscall.RLIMIT_NOFILE, &was)
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	var errs strings.Builder
	if code := run(ctx, nil, io.Discard, &errs); code != 2 || !strings.Contains(errs.String(), "ulimit -n") {
		t.Errorf("exit %d: %s", code, &errs)
	}
}

func TestInspectKeepsThePoolBusyUntilInterrupted(t *testing.T) {
	s := settings{connections: 4, backends: 5, clients: 2, inspect: "127.0.0.1:0"}
	l, err := newLoop(s, nil)
	if err != nil {
		t.Fatal(err)
	}
	ctx, interrupt := context.WithTimeout(t.Context(), 20*time.Second)
	defer interrupt()
	served := make(chan error, 1)
	go func() { served <- serve(ctx, l, s, io.Discard) }()
	for rounds := uint64(0); rounds < 3; time.Sleep(10 * time.Millisecond) {
		stats, err := l.Stats(ctx)
		if err != nil {
			t.Fatalf("after %d rounds of calls: %v", rounds, err)
		}
		rounds = stats.Checkouts / uint64(s.backends)
	}
	if interrupt(); <-served != nil {
		t.Error("an interrupt ended it with an error")
	}
}
