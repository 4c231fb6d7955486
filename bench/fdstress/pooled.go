package main

import (
	"context"
	"fmt"
	"net"
	"time"

	"github.com/berth/berth/bench/internal/descriptors"
	"github.com/berth/berth/bench/internal/latency"
	"github.com/berth/berth/loop"
	"github.com/berth/berth/netpoll"
)

// The run starts with hole-punched connections in one of every punchedShare slots,
// or to one of every punchedShare peers if that is fewer.
const punchedShare = 10

// poolRun is what happened when the work ran on berth.
type poolRun struct {
	Seconds            float64 `json:"seconds"`
	CheckoutsPerSecond float64 `json:"checkouts_per_second"`
	// Throughput is nil with -targets, whose capacity is unknown.
	Throughput *throughput `json:"throughput,omitempty"`

	// Descriptors are as the kernel counts them, for the whole process.
	PeakDescriptors    int `json:"peak_descriptors"`
	DescriptorsBefore  int `json:"descriptors_before"`
	DescriptorsAllowed int `json:"descriptors_allowed"`

	Asked        int64  `json:"asked"`
	Served       int64  `json:"served"`
	TimedOut     int64  `json:"timed_out"`
	Failed       int64  `json:"failed"`
	Cancelled    int64  `json:"cancelled"`
	Lost         int64  `json:"lost"`
	FirstFailure string `json:"first_failure,omitempty"`

	Reused           int64  `json:"reused"`
	BadExchanges     int64  `json:"bad_exchanges"`
	FirstBadExchange string `json:"first_bad_exchange,omitempty"`
	PeersReached     int    `json:"peers_reached"`
	AdoptedPunched   int    `json:"adopted_punched"`
	// Unreachable lists the targets that were tried and never reached.
	Unreachable []unreachable `json:"unreachable,omitempty"`

	Wait     spread `json:"wait"`
	Lateness spread `json:"lateness"`
	// TimerLateness is how late time.Sleep woke during the run. That much of
	// Lateness is due to the machine, not the pool.
	TimerLateness spread     `json:"timer_lateness"`
	Stats         loop.Stats `json:"stats"`

	firstCause string
	stuck      bool
}

type unreachable struct {
	Target string `json:"target"`
	Error  string `json:"error"`
	cause  string
}

func runPooled(ctx context.Context, o options, cfg loop.Config, w work, out *screen) (*poolRun, error) {
	l, err := loop.New(cfg, loop.WithResolver(w.resolve))
	if err != nil {
		return nil, err
	}
	running, stop := context.WithCancel(context.Background())
	defer stop()
	ended := make(chan error, 1)
	go func() { ended <- l.Run(running) }()
	if _, err := l.Stats(running); err != nil {
		return nil, <-ended
	}

	var page *pageServer
	if o.inspect != "" {
		if page, err = listenForPage(o.inspect); err != nil {
			return nil, fmt.Errorf("-inspect: %w", err)
		}
		defer page.close()
	}

	meter := descriptors.StartMeter()
	run := &poolRun{DescriptorsBefore: meter.Before(), DescriptorsAllowed: meter.Before() + cfg.MaxConnections}
	if page != nil {
		run.DescriptorsAllowed += pageConns
		go page.serve(l)
		out.line("The live page is at http://%s/, and may use %d more descriptors.", page.Addr(), pageConns)
		out.line("")
	}
	if w.needsLookups(cfg) {
		run.DescriptorsAllowed += lookupDescriptors(cfg)
	}
	if w.servers != nil {
		run.AdoptedPunched = min(cfg.MaxConnections, len(w.peers)) / punchedShare
		if err := adoptPunched(l, w, run.AdoptedPunched); err != nil {
			return nil, err
		}
	}

	t, timers := newTally(w), new(latency.Histogram)
	go timeTimers(running, timers)
	checkout := func(ctx context.Context, peer int) (lease, error) { return l.Checkout(ctx, w.peers[peer]) }
	took := callers{w, t, checkout}.drive(ctx, o, lostAfter, func(elapsed time.Duration) {
		out.progress("berth", elapsed, o.duration, fmt.Sprintf("%s served, %s timed out, peak %s descriptors",
			grouped(t.served.Load()), grouped(t.timedOut.Load()), grouped(meter.Peak())))
	})
	run.PeakDescriptors = meter.Stop()
	run.record(w, t, took)
	if w.servers != nil {
		run.Throughput = measureThroughput(cfg, o, t, min(took, o.duration))
	}
	run.TimerLateness = spreadOf(timers)

	final := make(chan loop.Stats, 1)
	go func() {
		stats, _ := l.Stats(running) // fails only once the loop has stopped
		stop()
		<-ended
		final <- stats
	}()
	select {
	case run.Stats = <-final:
	case <-time.After(lostAfter):
		run.stuck = true
	}
	return run, nil
}

// timeTimers keeps to a fixed schedule, so that a long pause of the process makes
// many timers late, as it does many checkouts.
func timeTimers(ctx context.Context, lateness *latency.Histogram) {
	const period = 2 * time.Millisecond
	for due := time.Now().Add(period); ctx.Err() == nil; due = due.Add(period) {
		time.Sleep(time.Until(due))
		lateness.Add(time.Since(due))
	}
}

// lookupDescriptors is what the pool may use beyond its cap to look up host names,
// by the formula in docs/configuration.md.
func lookupDescriptors(cfg loop.Config) int {
	if cfg.MaxLookups > 0 {
		return 2 * cfg.MaxLookups
	}
	limit, _ := netpoll.DescriptorLimit() // loop.New has read it without error
	spare := int(min((limit-uint64(cfg.MaxConnections)-16)/4, 256))
	return 2 * max(min(max(cfg.MaxConnections/16, 2), 64), spare)
}

// adoptPunched hands the pool n connections as hole-punched. Loopback has no NAT,
// so they are dialled. It is done while the pool has room, since a connection
// that waits to be adopted holds a descriptor outside the cap.
func adoptPunched(l *loop.Loop, w work, n int) error {
	for i := range n {
		peer := (i+1)*punchedShare - 1
		conn, err := net.DialTimeout("tcp", w.addr(peer), replyTimeout)
		if err != nil {
			return err
		}
		if err := l.Adopt(context.Background(), loop.Link{Conn: conn, Peer: w.peers[peer], Kind: loop.HolePunched}); err != nil {
			conn.Close()
			return err
		}
	}
	return nil
}

func (r *poolRun) record(w work, t *tally, took time.Duration) {
	r.Asked, r.Served, r.TimedOut = t.asked.Load(), t.served.Load(), t.timedOut.Load()
	r.Failed, r.Cancelled, r.Lost = t.failed.Load(), t.cancelled.Load(), t.unanswered()
	r.Reused, r.BadExchanges = t.reused.Load(), t.badExchanges.Load()
	r.FirstFailure, r.FirstBadExchange = textOf(t.firstFailure.Load()), textOf(t.firstBadExchange.Load())
	if err := t.firstFailure.Load(); err != nil {
		r.firstCause = shortCause(*err)
	}
	r.Seconds, r.CheckoutsPerSecond = took.Seconds(), float64(r.Served)/took.Seconds()
	r.Wait, r.Lateness = spreadOf(&t.waits), spreadOf(&t.lateness)
	for i := range t.peers {
		if peer := &t.peers[i]; peer.reached.Load() {
			r.PeersReached++
		} else if err := peer.lastError.Load(); err != nil && w.servers == nil {
			r.Unreachable = append(r.Unreachable, unreachable{w.peers[i], textOf(err), shortCause(*err)})
		}
	}
}

// faults says what berth did wrong.
func (r *poolRun) faults(maxConnections int) (faults []string) {
	note := func(wrong bool, format string, args ...any) {
		if wrong {
			faults = append(faults, fmt.Sprintf(format, args...))
		}
	}
	note(r.PeakDescriptors > r.DescriptorsAllowed, "the cap broke: the kernel counted %d descriptors, and %d were allowed", r.PeakDescriptors, r.DescriptorsAllowed)
	note(r.Stats.PeakOpen > maxConnections, "the cap broke: the pool counted %d connections, and its cap is %d", r.Stats.PeakOpen, maxConnections)
	note(r.Lost != 0, "checkouts that were never answered: %d", r.Lost)
	note(r.BadExchanges > 0, "requests that got a wrong reply or none: %d; the first: %s", r.BadExchanges, r.FirstBadExchange)
	note(r.stuck, "the pool did not stop within %v", lostAfter)
	note(r.Stats.Waiting+r.Stats.Leased > 0, "after the run the pool still counted %d waiters and %d leases", r.Stats.Waiting, r.Stats.Leased)
	note(r.Served == 0 && r.Asked > r.Cancelled, "no checkout got a connection")
	return faults
}
