package loop_test

import (
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/berth/berth/loop"
	"github.com/berth/berth/loop/internal/looptest"
)

var lastNonce atomic.Uint64

// echo checks that c leads to an echo server and holds nobody else's bytes.
func echo(c net.Conn) error {
	sent := fmt.Sprintf("%016x", lastNonce.Add(1))
	if _, err := io.WriteString(c, sent); err != nil {
		return err
	}
	got := make([]byte, len(sent))
	if _, err := io.ReadFull(c, got); err != nil {
		return err
	}
	if string(got) != sent {
		return fmt.Errorf("sent %q, got %q back", sent, got)
	}
	return nil
}

func TestMain(m *testing.M) { looptest.Main(m) }

// Short names for the helpers that nearly every line uses.
var within, until, check, lacking = looptest.Within, looptest.Until, looptest.Check, looptest.Lacking
var aside, together, refusingAddr = looptest.Aside, looptest.Together, looptest.RefusingAddr

func receive[T any](t *testing.T, ch <-chan T) T {
	t.Helper()
	return looptest.Receive(t, ch)
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	looptest.Equal(t, what, got, want)
}

func wantError(t *testing.T, err, cause error) {
	t.Helper()
	if !errors.Is(err, cause) {
		t.Fatalf("got error %v, want %v", err, cause)
	}
}

// wantFailure checks that a checkout failed, with cause if that is not nil.
func wantFailure(t *testing.T, err, cause error) *loop.CheckoutError {
	t.Helper()
	failure, ok := errors.AsType[*loop.CheckoutError](err)
	if !ok || cause != nil && !errors.Is(err, cause) {
		t.Fatalf("got error %v, want a CheckoutError with cause %v", err, cause)
	}
	return failure
}

func wantText(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Fatalf("got error %v, want one that says %q", err, part)
		}
	}
}
