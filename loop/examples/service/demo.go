package main

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/berth/berth/loop"
)

const tenantCount, hostCount = 200, 20

// A world is the servers that the service talks to.
type world struct {
	database *database
	hosts    []string
	servers  []*http.Server
}

// startWorld starts a database server and the webhook hosts. A host calls hear before it answers.
func startWorld(hear func(host int, request context.Context)) (*world, error) {
	db, err := startDatabase()
	if err != nil {
		return nil, err
	}
	w := &world{database: db}
	for host := range hostCount {
		ln, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			w.close()
			return nil, err
		}
		server := &http.Server{Handler: http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			io.Copy(io.Discard, r.Body) // until then, net/http does not notice a hang-up
			hear(host, r.Context())
		})}
		go server.Serve(ln)
		w.hosts, w.servers = append(w.hosts, ln.Addr().String()), append(w.servers, server)
	}
	return w, nil
}

func (w *world) tenants(l *loop.Loop) []tenant {
	tenants := make([]tenant, tenantCount)
	for i := range tenants {
		name := fmt.Sprint("tenant-", i)
		tenants[i] = tenant{
			name:      name,
			webhook:   "http://" + w.hosts[i%hostCount] + "/" + name,
			connector: connector{dial: l.DialContext, addr: w.database.listener.Addr().String(), tenant: name},
		}
	}
	return tenants
}

func (w *world) close() {
	w.database.listener.Close()
	for _, server := range w.servers {
		server.Close()
	}
}

// playCustomers places 100 orders a second until ctx ends, most of them with a few tenants.
func playCustomers(ctx context.Context, service net.Addr, out io.Writer) {
	transport := &http.Transport{}
	defer transport.CloseIdleConnections()
	client := &http.Client{Transport: transport, Timeout: 10 * time.Second}
	var customers sync.WaitGroup
	defer customers.Wait()

	var placed, unannounced, failed atomic.Int64
	popular := rand.NewZipf(rand.New(rand.NewPCG(1, 1)), 1.5, 2, tenantCount-1)
	arrivals, reports := time.Tick(10*time.Millisecond), time.Tick(3*time.Second)
	for {
		select {
		case <-arrivals:
			tenant := int(popular.Uint64())
			customers.Go(func() {
				answer, err := placeOrder(client, service, tenant)
				if err != nil {
					failed.Add(1)
					return
				}
				placed.Add(1)
				if strings.HasSuffix(answer, "false") {
					unannounced.Add(1)
				}
			})
		case <-reports:
			fmt.Fprintf(out, "%d orders placed, %d failed, %d webhooks missed\n", placed.Load(), failed.Load(), unannounced.Load())
		case <-ctx.Done():
			return
		}
	}
}

func placeOrder(client *http.Client, service net.Addr, tenant int) (answer string, err error) {
	resp, err := client.Post(fmt.Sprintf("http://%s/tenant-%d/orders/tea", service, tenant), "", nil)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err == nil && resp.StatusCode != http.StatusOK {
		err = fmt.Errorf("tenant-%d: %s", tenant, resp.Status)
	}
	return strings.TrimSpace(string(body)), err
}
