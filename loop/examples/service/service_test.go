package main

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/berth/berth/loop"
)

// A rig is the service in its world, with no customers.
type rig struct {
	service, page net.Addr
	config        string
	client        *http.Client
	reloads       logLines
	interrupt     context.CancelFunc
	result        chan error
}

// logLines passes on the log's lines about reloads.
type logLines chan string

func (c logLines) Write(line []byte) (int, error) {
	if strings.Contains(string(line), "reload") {
		c <- string(line)
	}
	return len(line), nil
}

func startRig(t *testing.T, hear func(host int, request context.Context)) *rig {
	t.Helper()
	world, err := startWorld(hear)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(world.close)
	r := &rig{
		config:  filepath.Join(t.TempDir(), "service.toml"),
		client:  &http.Client{Transport: &http.Transport{DisableKeepAlives: true}},
		reloads: make(logLines, 1),
		result:  make(chan error, 1),
	}
	r.writeConfig(t, string(builtInConfig))

	ctx, interrupt := context.WithCancel(context.Background())
	r.interrupt = interrupt
	ready := make(chan struct{})
	go func() {
		defer close(r.result)
		r.result <- serve(ctx, settings{
			config: r.config, listen: "127.0.0.1:0", inspect: "127.0.0.1:0",
			log: slog.New(slog.NewTextHandler(r.reloads, nil)), tenants: world.tenants,
			ready: func(service, page net.Addr) {
				r.service, r.page = service, page
				close(ready)
			},
		})
	}()
	t.Cleanup(func() {
		interrupt()
		if err := <-r.result; err != nil {
			t.Error("shutdown:", err)
		}
	})
	select {
	case <-ready:
	case err := <-r.result:
		t.Fatal(err)
	}
	return r
}

func (r *rig) writeConfig(t *testing.T, text string) {
	t.Helper()
	if err := os.WriteFile(r.config, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

func (r *rig) expectOrder(t *testing.T, tenant int, delivered bool) {
	t.Helper()
	answer, err := placeOrder(r.client, r.service, tenant)
	if err != nil || !strings.HasSuffix(answer, fmt.Sprint("webhook delivered: ", delivered)) {
		t.Errorf("tenant %d got %q, %v; want delivered: %t", tenant, answer, err, delivered)
	}
}

// stats reads the live page.
func (r *rig) stats(t *testing.T) loop.Stats {
	t.Helper()
	resp, err := r.client.Get(fmt.Sprintf("http://%s/?format=json", r.page))
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	var page struct{ Stats loop.Stats }
	if err := json.NewDecoder(resp.Body).Decode(&page); err != nil {
		t.Fatal(err)
	}
	return page.Stats
}

func TestEveryTenantIsServedUnderOneCap(t *testing.T) {
	var heard atomic.Int64
	r := startRig(t, func(int, context.Context) { heard.Add(1) })
	const customers = 8
	var all sync.WaitGroup
	for first := range customers {
		all.Go(func() {
			for tenant := first; tenant < tenantCount; tenant += customers {
				r.expectOrder(t, tenant, true)
			}
		})
	}
	all.Wait()

	if heard.Load() != tenantCount {
		t.Errorf("the hosts heard of %d orders, want %d", heard.Load(), tenantCount)
	}
	stats := r.stats(t)
	if stats.MaxConnections != 80 || stats.PeakOpen > 80 || stats.Classes["postgres"].Open > 30 {
		t.Errorf("the file's limits did not hold: %+v", stats)
	}
	for _, class := range []string{"postgres", "http"} {
		if served := stats.Classes[class].Checkouts; served != tenantCount {
			t.Errorf("class %s served %d checkouts, want %d", class, served, tenantCount)
		}
	}
	if _, err := placeOrder(r.client, r.service, tenantCount); err == nil || !strings.Contains(err.Error(), "404") {
		t.Errorf("an unknown tenant got %v, want 404", err)
	}
}

func TestABurstToOneHostLosesNoWebhook(t *testing.T) {
	const orders = 30
	all := make(chan struct{})
	r := startRig(t, func(int, context.Context) { <-all })
	var customers sync.WaitGroup
	defer customers.Wait()
	defer close(all)
	for i := range orders {
		customers.Go(func() { r.expectOrder(t, i%4*hostCount, true) })
	}
	for queued := 0; queued < orders && !t.Failed(); {
		webhooks := r.stats(t).Classes["http"]
		queued = webhooks.Waiting + int(webhooks.Checkouts)
	}
}

func TestAHostThatHangsFailsOnlyItsOwnWebhooks(t *testing.T) {
	t.Parallel()
	const stuckOrders = 12
	hanging := make(chan struct{}, stuckOrders)
	r := startRig(t, func(host int, request context.Context) {
		if host == 1 {
			hanging <- struct{}{}
			<-request.Done()
		}
	})
	var stuck sync.WaitGroup
	defer stuck.Wait()
	for range stuckOrders {
		stuck.Go(func() { r.expectOrder(t, 1, false) })
	}
	<-hanging
	for tenant := 2; tenant < hostCount; tenant++ {
		r.expectOrder(t, tenant, true)
	}
}

func TestShutdownLetsAnOrderFinish(t *testing.T) {
	arrived, answer := make(chan struct{}), make(chan struct{})
	r := startRig(t, func(int, context.Context) {
		close(arrived)
		<-answer
	})
	var order sync.WaitGroup
	order.Go(func() { r.expectOrder(t, 0, true) })
	<-arrived

	r.interrupt()
	for { // until the shutdown has closed the listener
		conn, err := net.Dial("tcp", r.service.String())
		if err != nil {
			break
		}
		conn.(*net.TCPConn).CloseWrite()
		io.Copy(io.Discard, conn)
		conn.Close()
	}
	close(answer)
	order.Wait()
}

// It is not parallel: every service in the process would get the signal.
func TestHangupReloadsAGoodFileAndIgnoresABadOne(t *testing.T) {
	r := startRig(t, func(int, context.Context) {})
	for _, step := range []struct{ file, logged string }{
		{"max_connections = 50", "msg=reloaded"},
		{"max_conections = 40", "did you mean max_connections?"},
	} {
		r.writeConfig(t, step.file)
		if err := syscall.Kill(os.Getpid(), syscall.SIGHUP); err != nil {
			t.Fatal(err)
		}
		if line := <-r.reloads; !strings.Contains(line, step.logged) {
			t.Errorf("%s: logged %q, want %q", step.file, line, step.logged)
		}
		if got := r.stats(t).MaxConnections; got != 50 {
			t.Errorf("%s: the cap is %d, want 50", step.file, got)
		}
	}
}

func TestRunsWithNoArguments(t *testing.T) {
	t.Parallel()
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	output, stdout := io.Pipe()
	exitCode := make(chan int, 1)
	go func() {
		defer stdout.Close()
		exitCode <- run(ctx, nil, stdout, t.Output())
	}()
	var placed, failed int
	var last string
	for lines := bufio.NewScanner(output); lines.Scan(); {
		last = lines.Text()
		if ctx.Err() != nil {
			continue
		}
		if _, err := fmt.Sscanf(last, "%d orders placed, %d failed", &placed, &failed); err == nil {
			interrupt()
		}
	}
	if code := <-exitCode; code != 0 || placed == 0 || failed != 0 || last != "stopped cleanly" {
		t.Errorf("exit code %d after %d orders and %d failures, ending with %q", code, placed, failed, last)
	}
}

func TestBadInputIsNamed(t *testing.T) {
	for _, c := range []struct {
		args []string
		code int
		says string
	}{
		{[]string{"extra"}, 2, `"extra" is not a flag`},
		{[]string{"-config", "missing.toml"}, 1, "missing.toml"},
		{[]string{"-listen", "127.0.0.1"}, 1, "127.0.0.1"},
	} {
		var stderr strings.Builder
		if code := run(t.Context(), c.args, io.Discard, &stderr); code != c.code || !strings.Contains(stderr.String(), c.says) {
			t.Errorf("%q: exit code %d and %q, want %d and %q", c.args, code, stderr.String(), c.code, c.says)
		}
	}
}
