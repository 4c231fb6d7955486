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
)

// In the service row a server's clients, its tenants' databases and its webhooks share one
// budget of sockets. The sockets are real, and the back ends' work is a sleep of about stepTime.
const (
	serviceSlots, serviceTenants, webhookHosts = 60, 20, 20
	stepTime                                   = 40 * time.Millisecond
	serviceWarmUp, serviceWindow               = time.Second, 2 * time.Second

	// hungCallers send webhooks to the host that hangs, and each gives up after hungTimeout.
	hungCallers, hungTimeout = 100, time.Second
)

// The paths of the service. An order holds a transaction for two steps, and calls a webhook in the second.
const queryPath, webhookPath, orderPath = "/query", "/webhook", "/order"

// A mix is what a service's clients ask for. They keep their connections, and ask again at once.
type mix struct {
	name  string
	paths []string
	// crowd is the number of clients for each slot.
	crowd int
	hangs bool
	// best is in proportion to the time for which the mix holds each kind of socket.
	best split
}

var mixes = []mix{
	{"queries", []string{queryPath}, 2, false, split{1, 1, 0}},
	{"half and half", []string{queryPath, webhookPath}, 2, false, split{2, 1, 1}},
	{"webhooks", []string{webhookPath}, 2, false, split{1, 0, 1}},
	{"a host hangs", []string{queryPath, webhookPath}, 2, true, split{7, 3.5, 4.5}},
	{"three deep 2×", []string{orderPath}, 2, false, split{2, 2, 1}},
	{"three deep 10×", []string{orderPath}, 10, false, split{2, 2, 1}},
}

func (m mix) unit() unit { return unit(fmt.Sprintf("mix-%s/s", strings.ReplaceAll(m.name, " ", "-"))) }

const bestSplit = "best split for each mix"

var serviceRow = row{
	name: serviceRowName, title: "A whole service on 60 sockets", server: nginx(spreadPorts, 4*serviceSlots),
	note: "Requests finished, from 120 keep-alive clients, or 600 at 10×. Splits are between clients, tenants and webhooks.",
	contenders: []contender{
		{"berth", serving(berthPools)},
		{bestSplit, serving(func(j job, m mix) (pools, error) { return fixedPools(j, m.best, true) })},
		{"split 30, 15, 15", serving(func(j job, _ mix) (pools, error) { return fixedPools(j, split{2, 1, 1}, false) })},
		{"split 20, 20, 20", serving(func(j job, _ mix) (pools, error) { return fixedPools(j, split{1, 1, 1}, false) })},
	},
	targets: func() (targets []target) {
		for _, m := range mixes {
			targets = append(targets, atLeast(0.6, m.unit(), "berth", bestSplit))
		}
		return targets
	}(),
}

func (s settings) serviceSlots() int { return max(s.size(serviceSlots), 6) }

// serving measures new pools under each mix.
func serving(open func(job, mix) (pools, error)) measure {
	return func(j job) (sample, error) {
		s := sample{}
		for _, m := range mixes {
			p, err := open(j, m)
			if err != nil {
				return nil, err
			}
			s[m.unit()], err = m.run(j, p)
			if p.close(); err != nil {
				return nil, fmt.Errorf("%s: %w", m.name, err)
			}
		}
		return s, nil
	}
}

// run returns the requests finished in a second. Any that fails is an error.
func (m mix) run(j job, p pools) (perSecond float64, err error) {
	hosts, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return 0, err
	}
	receiver, server := &http.Server{Handler: http.HandlerFunc(receiveWebhook)}, &http.Server{Handler: service{p, hosts.Addr()}}
	go receiver.Serve(hosts)
	defer receiver.Close()
	go p.serve(server)
	defer server.Close()

	warmUp, window := serviceWarmUp/time.Duration(j.Shrink), serviceWindow/time.Duration(j.Shrink)
	ctx, stop := context.WithCancelCause(context.Background())
	var callers sync.WaitGroup
	var finished atomic.Int64
	for range m.crowd * j.serviceSlots() {
		callers.Go(func() {
			own := new(http.Transport)
			defer own.CloseIdleConnections()
			for ctx.Err() == nil {
				if err := post(ctx, own, "http://"+p.addr.String()+m.paths[rand.IntN(len(m.paths))]); err != nil {
					stop(err)
				}
				finished.Add(1)
			}
		})
	}
	if m.hangs {
		time.Sleep(warmUp / 4)
		for range j.size(hungCallers) {
			callers.Go(func() { service{p, hosts.Addr()}.callHungHost(ctx) })
		}
	}
	time.Sleep(warmUp)
	before, began := finished.Load(), time.Now()
	time.Sleep(window)
	perSecond, err = float64(finished.Load()-before)/time.Since(began).Seconds(), context.Cause(ctx)
	stop(nil)
	callers.Wait()
	return perSecond, err
}

type service struct {
	pools
	hosts net.Addr
}

func (s service) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	ctx, tenant := r.Context(), rand.IntN(serviceTenants)
	query := func() error { return sleepAbout(ctx, stepTime) }
	webhook := func() error { return s.post(ctx, s.host(rand.IntN(webhookHosts)), "/") }
	var err error
	switch r.URL.Path {
	case queryPath:
		err = s.hold(ctx, tenant, query)
	case webhookPath:
		err = webhook()
	case orderPath:
		err = s.hold(ctx, tenant, func() error {
			if err := query(); err != nil {
				return err
			}
			return webhook()
		})
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
	}
}

// host names a webhook's receiver. All pools send every name to loopback.
func (s service) host(n int) string {
	return fmt.Sprintf("host%d.test:%d", n, s.hosts.(*net.TCPAddr).Port)
}

func (s service) callHungHost(ctx context.Context) {
	for ctx.Err() == nil {
		try, cancel := context.WithTimeout(ctx, hungTimeout)
		_ = s.post(try, s.host(webhookHosts), "/hang") // it can only time out
		cancel()
	}
}

func receiveWebhook(_ http.ResponseWriter, r *http.Request) {
	if r.URL.Path == "/hang" {
		<-r.Context().Done()
	}
	_ = sleepAbout(r.Context(), stepTime) // fails only if the caller has left
}

func post(ctx context.Context, via http.RoundTripper, url string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, nil)
	if err != nil {
		return err
	}
	response, err := via.RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s", response.Status, body)
	}
	return err
}
