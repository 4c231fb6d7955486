package loop_test

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/berth/berth/loop"
)

var cmapExact = flag.Bool("cmap.exact", false, "run every CMAP file at its own speed, which needs a quiet machine")

// TestCMAP runs the Connection Monitoring and Pooling tests of MongoDB's driver
// specifications. A pool is a loop with one peer, and a fail point is a Handshake
// that is slow or fails.
func TestCMAP(t *testing.T) {
	recordEvents(t)
	dir := os.Getenv("CMAP_DIR")
	if dir == "" {
		lacking(t, "set CMAP_DIR to source/connection-monitoring-and-pooling/tests/cmap-format of mongodb/specifications")
	}
	t.Parallel()
	paths, err := filepath.Glob(filepath.Join(dir, "*.json"))
	if err != nil || len(paths) == 0 {
		t.Fatalf("CMAP_DIR %q holds no JSON files (%v)", dir, err)
	}
	for _, path := range paths {
		t.Run(strings.TrimSuffix(filepath.Base(path), ".json"), func(t *testing.T) {
			t.Parallel()
			text, err := os.ReadFile(path)
			check(t, err)
			var file cmapFile
			check(t, json.Unmarshal(text, &file))
			newCMAPRun(t, &file).verify()
		})
	}
}

type cmapFile struct {
	PoolOptions struct{ MaxPoolSize, MinPoolSize, MaxConnecting, MaxIdleTimeMS, WaitQueueTimeoutMS int }
	FailPoint   *struct {
		// Mode is "alwaysOn" or {"times": n}.
		Mode json.RawMessage
		Data struct {
			BlockConnection, CloseConnection bool
			BlockTimeMS, ErrorCode           int
		}
	}
	Operations []cmapOperation
	Error      struct{ Type string }
	Events     []cmapObject
	Ignore     []string
}

type cmapOperation struct {
	Name, Thread, Target, Label, Connection, Event string
	MS, Count, Timeout                             int
	InterruptInUseConnections                      bool
}

type cmapRun struct {
	*rig
	file    *cmapFile
	address string
	// millisecond is how long the file's unit of time lasts.
	millisecond time.Duration
	// threads yield their first error once their operations so far have ended.
	threads map[string]<-chan error
	labels  sync.Map
	seen    []cmapObject
}

func newCMAPRun(t *testing.T, file *cmapFile) *cmapRun {
	r := &cmapRun{file: file, address: echoServer(t).addr, millisecond: time.Millisecond, threads: map[string]<-chan error{}}
	o := file.PoolOptions
	// A berth deadline covers dialling too, and a loaded machine cannot always dial
	// or start three threads in 50 ms. Such a file has all its times stretched alike.
	if o.WaitQueueTimeoutMS > 0 && o.WaitQueueTimeoutMS < 100 && !*cmapExact {
		r.millisecond *= 10
	}
	cfg := loop.DefaultConfig()
	cfg.MaxConnecting = cmp.Or(o.MaxConnecting, cfg.MaxConnecting)
	cfg.IdleTimeout, cfg.CheckoutTimeout = r.duration(o.MaxIdleTimeMS), r.duration(o.WaitQueueTimeoutMS)
	cfg.ConnectRetries = 0 // CMAP has none
	r.rig = start(t, cfg, loop.WithHandshake(r.failPoint(t)))
	check(t, r.SetPeer(t.Context(), r.address, loop.PeerConfig{
		Min: o.MinPoolSize, Max: cmp.Or(o.MaxPoolSize, 100), Paused: true, PauseOnFailure: true,
	}))
	return r
}

func (r *cmapRun) duration(ms int) time.Duration { return time.Duration(ms) * r.millisecond }

func (r *cmapRun) failPoint(t *testing.T) loop.Handshake {
	point := r.file.FailPoint
	if point == nil {
		return nil
	}
	var mode struct{ Times int64 }
	always := string(point.Mode) == `"alwaysOn"`
	if !always {
		check(t, json.Unmarshal(point.Mode, &mode))
	}
	var calls atomic.Int64
	return func(ctx context.Context, link loop.Link) (loop.Link, error) {
		if !always && calls.Add(1) > mode.Times {
			return link, nil
		}
		if point.Data.BlockConnection {
			select {
			case <-time.After(r.duration(point.Data.BlockTimeMS)):
			case <-ctx.Done():
				return link, ctx.Err()
			}
		}
		if point.Data.ErrorCode != 0 || point.Data.CloseConnection {
			return link, fmt.Errorf("hello failed with code %d", point.Data.ErrorCode)
		}
		return link, nil
	}
}

func (r *cmapRun) verify() {
	var err error
	for _, op := range r.file.Operations {
		if err = r.dispatch(op); err != nil {
			break
		}
	}
	if got := cmapErrorType(err); got != r.file.Error.Type {
		r.t.Errorf("the error is %q (%v), want %q", got, err, r.file.Error.Type)
	}
	for _, e := range r.happened() {
		r.seen = append(r.seen, cmapEvent(e))
	}
	equal(r.t, "EventsDropped", r.stats().EventsDropped, 0)
	got := slices.DeleteFunc(r.seen, func(e cmapObject) bool { return slices.Contains(r.file.Ignore, e["type"].(string)) })
	for i, want := range r.file.Events {
		if i >= len(got) || !cmapMatches(got[i], want) {
			all, _ := json.MarshalIndent(got, "", " ")
			r.t.Fatalf("event %d is not %v in %s", i, want, all)
		}
	}
}

func (r *cmapRun) dispatch(op cmapOperation) error {
	if op.Thread == "" {
		return r.onMainThread(op)
	}
	before := r.threads[op.Thread]
	r.threads[op.Thread] = aside(func() error {
		if err := <-before; err != nil {
			return err
		}
		return r.onAnyThread(op)
	})
	return nil
}

func (r *cmapRun) onMainThread(op cmapOperation) error {
	switch op.Name {
	case "start":
		r.threads[op.Target] = aside(func() error { return nil })
	case "waitForThread":
		return receive(r.t, r.threads[op.Target])
	case "waitForEvent":
		return r.waitForEvent(op.Event, op.Count, cmp.Or(r.duration(op.Timeout), patience))
	case "close":
		// Drain waits for leases, and CMAP's close does not.
		go r.Drain(r.t.Context())
		return r.waitForEvent("ConnectionPoolClosed", 1, patience)
	default:
		return r.onAnyThread(op)
	}
	return nil
}

func (r *cmapRun) onAnyThread(op cmapOperation) error {
	ctx := r.t.Context()
	switch op.Name {
	case "wait":
		time.Sleep(r.duration(op.MS))
		return nil
	case "ready":
		return r.Resume(ctx, r.address)
	case "clear":
		return r.Clear(ctx, r.address, loop.ClearOptions{Pause: true, Interrupt: op.InterruptInUseConnections})
	case "checkOut":
		c, err := r.Checkout(ctx, r.address)
		r.labels.Store(op.Label, c)
		return err
	case "checkIn":
		c, _ := r.labels.Load(op.Connection)
		c.(*loop.Conn).Release()
		// CMAP's check-in is over when it returns.
		_, err := r.Stats(ctx)
		return err
	}
	return errors.New("unknown operation " + op.Name)
}

func (r *cmapRun) waitForEvent(name string, count int, limit time.Duration) error {
	missing := count
	for i, timeout := 0, time.After(limit); missing > 0; i++ {
		if i == len(r.seen) {
			select {
			case e := <-r.events:
				r.seen = append(r.seen, cmapEvent(e))
			case <-timeout:
				return fmt.Errorf("%d of %d %s events did not come", missing, count, name)
			}
		}
		if r.seen[i]["type"] == name {
			missing--
		}
	}
	return nil
}
