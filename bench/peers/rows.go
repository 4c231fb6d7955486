package main

import (
	"fmt"
	"regexp"
	"slices"

	"github.com/berth/berth/bench/servers"
)

// A row is one workload, the contenders that run it, and what berth aims for.
type row struct {
	name, title, note string
	server            func(settings) (*servers.Server, error)
	contenders        []contender
	targets           []target
	// long rows get half the rounds. noisy rows, whose rate depends on where the
	// kernel happens to put a few threads, get noisyRounds times as many.
	long, noisy bool
	// apart gives each run a process of its own. Otherwise what one contender leaves
	// behind is freed while the next is weighed, which makes that one look lighter.
	apart bool
	// doesIO gives each request a context of its own, and adds the client's CPU time.
	doesIO bool
	// cancellable gives callers contexts that have no deadline.
	cancellable bool
	// procs, if set, is GOMAXPROCS.
	procs int
	// peak, if set, is what to call the highest rate of any contender.
	peak string
}

const noisyRounds = 4

const overloadRow, serviceRowName = "overload", "service"

func (r row) rounds(asked int) int {
	switch {
	case r.name == overloadRow, r.name == serviceRowName: // they take over a minute, and are bound by sleeps
		return 1
	case r.long:
		return (asked + 1) / 2
	case r.noisy:
		return asked * noisyRounds
	}
	return asked
}

// only returns r with the contenders whose names match, and the targets that need no other.
func (r row) only(names *regexp.Regexp) row {
	unwanted := func(name string) bool { return !names.MatchString(name) }
	r.contenders = slices.DeleteFunc(slices.Clone(r.contenders), func(c contender) bool { return unwanted(c.name) })
	r.targets = slices.DeleteFunc(slices.Clone(r.targets), func(t target) bool {
		return unwanted(t.subject) || slices.ContainsFunc(t.rivals, unwanted)
	})
	return r
}

type contender struct {
	name    string
	measure measure
}

type measure func(job) (sample, error)

var (
	alone = crowd{1, 1, false}

	fewCallers  = crowdRow("few", "64 callers on 16 connections", crowd{64, 16, true})
	busyCallers = crowdRow("busy", "256 callers on 16 connections", crowd{256, 16, true})
	manyCallers = crowdRow("crowd", "10,000 callers on 200 connections", crowd{10_000, 200, true})
)

var rows = []row{
	{
		name: "single", title: "One caller, one peer", server: nginx(1, 1),
		contenders: []contender{
			{"berth Checkout", alone.berth(byName)}, {"berth Connect", alone.berth(byContact)}, {"berth Peer", alone.berth(byHandle)},
			{"puddle", alone.puddle}, {"database/sql", alone.sql},
		},
		targets: timeOverPuddle(1.25, "berth Checkout", "berth Connect", "berth Peer"),
	},
	{
		name: "spread", title: "One caller, 64 peers in turn", note: "puddle has a pool for each peer, in a map.",
		server:     func(s settings) (*servers.Server, error) { return nginx(s.size(spreadPeers), 4*spreadPeers)(s) },
		contenders: []contender{{"berth Checkout", berthSpread(byName)}, {"berth Connect", berthSpread(byContact)}, {"puddle", puddleSpread}},
		targets:    timeOverPuddle(1.5, "berth Checkout", "berth Connect"),
	},
	fewCallers, fewCallers.onlyCancelling(),
	busyCallers, busyCallers.onlyCancelling(), busyCallers.withProcs(1), busyCallers.withProcs(2), busyCallers.withProcs(8),
	manyCallers, manyCallers.onlyCancelling(),
	{
		name: "pipeline", title: "One goroutine pipelining through Requests", server: nginx(1, pipelineDepth), noisy: true,
		note: "berth keeps 200 checkouts in flight. puddle's numbers are callers on connections.",
		contenders: []contender{
			{"berth", pipelined(1)},
			{"puddle 16 on 16", crowd{16, 16, true}.puddle},
			{"puddle 256 on 16", crowd{256, 16, true}.puddle},
			{"puddle 200 on 200", crowd{200, 200, true}.puddle},
			{"puddle 2 on 200, no yield", crowd{2, 200, false}.puddle},
			{"puddle 16 on 200, no yield", crowd{16, 200, false}.puddle},
		},
		targets: []target{
			atLeast(1, rate, "berth", "puddle 16 on 16", "puddle 256 on 16", "puddle 200 on 200"),
			atLeast(1, rate, "berth", "puddle 2 on 200, no yield", "puddle 16 on 200, no yield"),
		},
	},
	redisRow("redis", "Redis PING, 64 callers on 64 connections", 64),
	redisRow("redis-crowd", "Redis PING, 1,000 callers on 64 connections", 1000),
	{
		name: "http", title: "HTTP GET to nginx, 64 callers", server: nginx(1, httpCallers), noisy: true, doesIO: true,
		note: "Percentiles are of whole requests. With bare sockets each caller has its own connection, and parses nothing.",
		contenders: []contender{
			{"berth", berthOneHost(newTransport)}, {"berth NewClient", berthOneHost(newClient)},
			{"net/http", netHTTPOneHost}, {"fasthttp", fasthttpOneHost}, {"bare sockets", bareSockets},
		},
		targets: []target{
			atLeast(1.5, rate, "berth", "net/http"), atMost(0.65, cpuPerOp, "berth", "net/http"), atLeast(0.75, rate, "berth", "fasthttp"),
			atLeast(0.9, rate, "berth NewClient", "fasthttp"),
		},
	},
	{
		name: "https", title: "HTTPS over 200 hosts (Zipf), 20 sockets, 64 callers", server: secureNginx(httpsHosts), doesIO: true,
		note:       "HTTP/1.1, with a TLS session cache. net/http's numbers are requests in flight, which a semaphore limits, plus idle connections.",
		contenders: []contender{{"berth", berthHTTPS}, {"net/http 2+18", netHTTPS(2)}, {"net/http 4+16", netHTTPS(4)}, {"net/http 8+12", netHTTPS(8)}},
		targets:    []target{atLeast(1.5, rate, "berth", "net/http 2+18", "net/http 4+16", "net/http 8+12")},
	},
	{
		name: "hosts", title: "HTTP over 5,000 hosts (Zipf), 256 descriptors, 1,000 callers", doesIO: true,
		note:   "Rates and percentiles count only requests that succeed. The gate is a semaphore that admits 32 requests.",
		server: func(s settings) (*servers.Server, error) { return nginx(s.size(manyHosts), manyHostCallers)(s) },
		contenders: []contender{
			{"berth", berthManyHosts}, {"net/http", netHTTPManyHosts}, {"net/http, gated", gatedNetHTTPManyHosts},
		},
		targets: []target{atMost(0, failed, "berth")},
	},
	{
		name: "sql", title: "PostgreSQL, one tenant, 16 callers on 16 connections", server: postgres, noisy: true, doesIO: true,
		note:       "Both use pgx's driver for database/sql. Percentiles are of whole queries.",
		contenders: []contender{{"berth", berthOneTenant}, {"database/sql", plainOneTenant}},
		targets:    []target{atLeast(0.95, rate, "berth", "database/sql")},
	},
	tenantsRow,
	pgxRow, goRedisRow, mongoRow,
	{
		name: "idle", title: "An idle connection", server: nginx(spreadPorts, idleConns), apart: true,
		note: "Go heap and stacks for each of 2,000 connections after 16 uses, without the kernel's share.",
		contenders: []contender{
			{"berth", idleBerth(toOnePeer)}, {"berth, a peer each", idleBerth(toAPeerEach)},
			{"berth, httppool", idleBerth(throughHTTPPool)}, {"net/http", idleNetHTTP},
		},
		targets: []target{atMost(0, goroutinesEach, "berth"), atMost(1500, bytesEach, "berth")},
	},
	{
		name: "idle-tls", title: "An idle HTTPS connection", server: secureNginx(idleTLSHosts), long: true, apart: true,
		note: "Go heap and stacks for each of 500 hosts with one connection, after 16 requests.",
		contenders: []contender{
			{"berth, HTTP/1.1", idleTLSBerth(http1)}, {"net/http, HTTP/1.1", idleTLSNetHTTP(http1)},
			{"berth, HTTP/2", idleTLSBerth(http2)}, {"net/http, HTTP/2", idleTLSNetHTTP(http2)},
		},
		targets: []target{atMost(1, bytesEach, "berth, HTTP/1.1", "net/http, HTTP/1.1"), atMost(1.05, bytesEach, "berth, HTTP/2", "net/http, HTTP/2")},
	},
	{
		name: overloadRow, title: "Requests finished in time, by offered load", server: nginx(spreadPorts, 4*overloadSockets),
		note: "Columns are multiples of the capacity, which is 1,000 requests a second. Callers that only cancel show the pool no deadline.",
		contenders: []contender{
			{"berth", overloaded(berthClient)},
			{"puddle pools + semaphore", overloaded(puddleClient)},
			{"database/sql + semaphore", overloaded(sqlClient)},
			{"net/http + semaphore", overloaded(netHTTPClient)},
			{"puddle, queue sized for this load", overloaded(shedding(puddleClient))},
			{"berth, callers only cancel", overloaded(onlyCancelling(berthClient))},
		},
		targets: []target{
			atLeast(850, goodAt(2), "berth"), atLeast(850, goodAt(10), "berth"),
			atLeast(900, goodAt(2), "berth, callers only cancel"), atLeast(900, goodAt(10), "berth, callers only cancel"),
		},
	},
	serviceRow,
	latenessRow("lateness", "Lateness of 100,000 waiters due over one second", lateness{}, 2),
	latenessRow("lateness-flood", "Lateness of 100,000 waiters while 256 callers use another peer", lateness{flooded: true}, 1),
	scaleRow("scale-waiters", "1,000,000 waiters", manyWaiters, 1_000_000, descriptorBudget,
		"An operation is a waiter's arrival, grant and release."),
	scaleRow("scale-peers", "100,000 peers", manyPeers, 100_000, 4*descriptorBudget,
		"An operation resolves a new peer, evicts and dials. Every contact stays cached."),
	scaleRow("scale-conns", "15,000 connections", manyConns, mostConns, mostConns,
		"An operation is a warm checkout and release of a random peer."),
	churnRow("churn", "Eviction churn, 1,000 callers on 5,000 peers (Zipf), 200 slots", churn{5000, 1000, false}),
	churnRow("churn-busy", "Eviction churn, 400 peers with 3 callers each, 200 slots", churn{400, 1200, true}),
	{
		name: "saturation", title: "Goroutines that each keep 200 checkouts in flight", server: nginx(spreadPorts, 8*pipelineDepth),
		contenders: []contender{{"1 goroutine", pipelined(1)}, {"2 goroutines", pipelined(2)}, {"4 goroutines", pipelined(4)}, {"8 goroutines", pipelined(8)}},
		peak:       "One reactor saturates at",
	},
}

// spreadPorts is how many ports a server has if it is dialled at a high rate.
const spreadPorts = 64

var servePage = fmt.Sprintf("return 200 %q;", page)

func nginx(ports, conns int) func(settings) (*servers.Server, error) {
	return func(s settings) (*servers.Server, error) {
		return servers.Nginx(servers.NginxConfig{Ports: ports, Connections: s.size(conns), Directives: servePage})
	}
}

func secureNginx(hosts int) func(settings) (*servers.Server, error) {
	return func(s settings) (*servers.Server, error) {
		return servers.Nginx(servers.NginxConfig{Ports: s.size(hosts), Connections: 2 * s.size(hosts), Secure: true, Directives: servePage})
	}
}

func timeOverPuddle(limit float64, subjects ...string) (targets []target) {
	for _, subject := range subjects {
		targets = append(targets, atMost(limit, timePerOp, subject, "puddle"))
	}
	return targets
}

func crowdRow(name, title string, w crowd) row {
	return row{
		name: name, title: title, server: nginx(1, w.conns), noisy: w.callers < 1000,
		contenders: []contender{{"berth", w.berth(byName)}, {"puddle", w.puddle}},
		note:       "Callers yield while they hold a connection.",
		targets:    []target{atMost(0.85, timePerOp, "berth", "puddle").withIntervalUnder(1)},
	}
}

func (r row) onlyCancelling() row {
	r.name, r.title, r.cancellable = r.name+"-cancel", r.title+", no deadlines", true
	return r
}

func (r row) withProcs(n int) row {
	r.name, r.title, r.procs = fmt.Sprint(r.name, "-p", n), fmt.Sprint(r.title, ", GOMAXPROCS ", n), n
	return r
}

func redisRow(name, title string, n pingers) row {
	return row{
		name: name, title: title, noisy: true, doesIO: true,
		note:       "Percentiles are of whole commands. puddle checks no liveness. go-redis is a full client; the others send fixed bytes.",
		server:     func(settings) (*servers.Server, error) { return servers.Redis("", false) },
		contenders: []contender{{"berth", n.berth}, {"puddle", n.puddle}, {"go-redis", n.goRedis}},
		targets:    []target{atLeast(1, rate, "berth", "puddle"), atLeast(1.3, rate, "berth", "go-redis")},
	}
}

func latenessRow(name, title string, w lateness, limit float64) row {
	return row{
		name: name, title: title, server: nginx(2, flood.conns),
		note:       "Checkout and puddle take a goroutine and a context for each waiter. A run is too slow to trust if many waiters queued late.",
		contenders: []contender{{"berth Requests", w.berthRequests}, {"berth Checkout", w.berthCheckout}, {"puddle", w.puddle}},
		targets:    []target{atMost(limit, p99, "berth Requests", "puddle"), atMost(limit, p99, "berth Checkout", "puddle")},
	}
}

// linearMemory leaves room for tables that grow in steps.
const linearMemory = 1.25

func scaleRow(name, size string, at func(int) measure, n, conns int, note string) row {
	return row{
		name: name, title: size + " against a tenth of that", note: note, server: nginx(spreadPorts, conns), long: true,
		contenders: []contender{{"full size", at(n)}, {"a tenth", at(n / 10)}},
		targets:    []target{atMost(2, timePerOp, "full size", "a tenth"), atMost(linearMemory, bytesEach, "full size", "a tenth")},
	}
}

func churnRow(name, title string, w churn) row {
	return row{
		name: name, title: title, server: nginx(spreadPorts, 4*descriptorBudget), contenders: w.contenders(), long: true, doesIO: true,
		note: "Each lease makes one request to nginx. Percentiles are of the checkout.",
	}
}
