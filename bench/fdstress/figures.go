package main

import (
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"syscall"
	"time"
	"unicode"

	"github.com/berth/berth/bench/internal/latency"
	"github.com/berth/berth/loop"
)

// A spread sums up durations, in milliseconds.
type spread struct {
	P50 float64 `json:"p50_ms"`
	P99 float64 `json:"p99_ms"`
	Max float64 `json:"max_ms"`
}

func spreadOf(h *latency.Histogram) spread {
	return spread{milliseconds(h.Percentile(50)), milliseconds(h.Percentile(99)), milliseconds(h.Percentile(100))}
}

func (s spread) String() string {
	return fmt.Sprintf("p50 %s, p99 %s, worst %s", shortMS(s.P50), shortMS(s.P99), shortMS(s.Max))
}

func milliseconds(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }

func shortMS(ms float64) string {
	switch {
	case ms < 1:
		return fmt.Sprintf("%.2fms", ms)
	case ms < 100:
		return fmt.Sprintf("%.1fms", ms)
	case ms < 1000:
		return fmt.Sprintf("%.0fms", ms)
	}
	return fmt.Sprintf("%.2fs", ms/1000)
}

// grouped writes n with commas between the thousands.
func grouped[T int | int64 | uint64](n T) string {
	text := fmt.Sprint(n)
	for i := len(text) - 3; i > 0 && text[i-1] != '-'; i -= 3 {
		text = text[:i] + "," + text[i:]
	}
	return text
}

func counted[T int | int64 | uint64](n T, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return grouped(n) + " " + noun
}

func percent(part, whole int64) string {
	return fmt.Sprintf("%.1f%%", 100*float64(part)/float64(max(whole, 1)))
}

func textOf(err *error) string {
	if err == nil {
		return ""
	}
	return (*err).Error()
}

// shortCause cuts a checkout's error down to its cause, to fit on one line.
func shortCause(err error) string {
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno.Error()
	}
	if lookup, ok := errors.AsType[*net.DNSError](err); ok {
		return "look-up failed: " + lookup.Err
	}
	checkout, ok := errors.AsType[*loop.CheckoutError](err)
	switch {
	case !ok:
		return err.Error()
	case checkout.Timeout():
		return "timed out in stage " + checkout.Stage.String()
	}
	return checkout.Unwrap()[0].Error()
}

// printable escapes what a terminal would act on instead of showing.
func printable(text string) string {
	var b strings.Builder
	for _, r := range text {
		if unicode.IsPrint(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return b.String()
}
