package loop_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/url"
	"strings"
	"testing"

	"github.com/berth/berth/loop"
)

// logOf runs script on a loop with a logger alone, and returns the records.
func logOf(t *testing.T, cfg loop.Config, level slog.Level, script func(*rig)) (records []map[string]any) {
	var out bytes.Buffer
	logger := slog.New(slog.NewJSONHandler(&out, &slog.HandlerOptions{Level: level})).With("app", "test")
	r := start(t, cfg, echoServer(t).forAll(), loop.WithEvents(nil), loop.WithLogger(logger))
	script(r)
	// Run writes out its backlog before it returns.
	r.stop()
	for line := range bytes.Lines(out.Bytes()) {
		var record map[string]any
		check(t, json.Unmarshal(line, &record))
		equal(t, "the logger's own attribute", record["app"], "test")
		records = append(records, record)
	}
	return records
}

func headlines(records []map[string]any) (text string) {
	for _, record := range records {
		text += fmt.Sprint(record["level"], " ", record["msg"], "; ")
	}
	return text
}

func TestLogLeavesOutCheckoutsThatSucceed(t *testing.T) {
	t.Parallel()
	const peer = "db\n\"level\":\"ERROR\""
	records := logOf(t, capped(1), slog.LevelDebug, func(r *rig) {
		r.use(peer)
		r.checkout(peer).Close()
		r.refused(r.send(loop.Request{Peer: peer, NoWait: true}), loop.ErrUnavailable)
	})
	equal(t, "the log", headlines(records),
		"DEBUG berth: conn_created; DEBUG berth: conn_ready; DEBUG berth: conn_closed; DEBUG berth: checkout_failed; ")
	for key, want := range map[string]any{"peer": peer, "conn": 1.0, "kind": "direct", "reason": "discarded"} {
		equal(t, key, records[2][key], want)
	}
}

func TestLogAtInfoHasOnlyWhatAnOperatorDidOrMustKnow(t *testing.T) {
	t.Parallel()
	cfg := capped(2)
	cfg.LeakAfter = brief
	records := logOf(t, cfg, slog.LevelInfo, func(r *rig) {
		r.set("dead", loop.PeerConfig{Addrs: []string{refusingAddr(t)}})
		r.fails("dead", nil)
		r.checkout("db")
		until(t, "the leak", func() bool { return r.stats().Leaks == 1 })
	})
	equal(t, "the log", headlines(records), "INFO berth: peer_set; WARN berth: peer_unreachable; WARN berth: leak; ")
	if !strings.Contains(fmt.Sprint(records[1]["error"]), "refused") || !strings.Contains(fmt.Sprint(records[2]["site"]), "_test.go:") {
		t.Fatalf("the error or the site is missing from %v", records)
	}
}

type hookedHandler struct {
	slog.Handler
	handle func()
}

func (hookedHandler) Enabled(context.Context, slog.Level) bool { return true }

func (h hookedHandler) Handle(context.Context, slog.Record) error {
	h.handle()
	return nil
}

// floodStuckLogger returns a rig whose logger blocks, and has been given more debug records than can wait.
func floodStuckLogger(t *testing.T) *rig {
	stuck := newGate(t)
	r := start(t, capped(1), loop.WithLogger(slog.New(hookedHandler{handle: stuck.block})))
	t.Cleanup(stuck.open) // before the loop stops
	for range 2000 {
		r.send(loop.Request{Peer: "db", NoWait: true})
	}
	return r
}

func TestLoggerThatBlocksHoldsUpNothingAndItsLossIsCounted(t *testing.T) {
	t.Parallel()
	r := floodStuckLogger(t)
	r.use(echoServer(t).addr)
	equal(t, "any LogsDropped", r.stats().LogsDropped > 0, true)
}

func TestFloodOfDebugRecordsLeavesRoomForTheRest(t *testing.T) {
	t.Parallel()
	r := floodStuckLogger(t)
	dropped := r.stats().LogsDropped
	equal(t, "SetPeer", r.SetPeer(t.Context(), "db", loop.PeerConfig{}), nil)
	equal(t, "LogsDropped", r.stats().LogsDropped, dropped)
}

func TestLoggerThatPanicsLosesOneRecord(t *testing.T) {
	t.Parallel()
	calls := make(chan struct{}, 16)
	r := start(t, capped(1), loop.WithLogger(slog.New(hookedHandler{handle: func() {
		calls <- struct{}{}
		panic("boom")
	}})))
	r.use(echoServer(t).addr)
	receive(t, calls)
	receive(t, calls)
}

func TestPasswordInAHooksErrorIsHiddenEverywhere(t *testing.T) {
	t.Parallel()
	const peer = "redis://app:hunter2@cache.test:port"
	//lint:ignore SA1007 the test needs the error of a URL that does not parse
	_, cause := url.Parse(peer)
	var failure *loop.CheckoutError
	records := logOf(t, capped(1), slog.LevelDebug, func(r *rig) {
		dial := func(context.Context) (loop.Link, error) { return loop.Link{}, cause }
		failure = r.refused(r.send(loop.Request{Peer: peer, Contact: &loop.Contact{Dial: dial}}), cause)
	})
	wantText(t, failure, `parse "redis://app:xxxxx@cache.test:port": invalid port ":port"`)
	if all := fmt.Sprint(failure, failure.Unwrap(), records); strings.Contains(all, "hunter2") {
		t.Fatal(all)
	}
}
