package main

import (
	"strings"
	"testing"
)

func TestExampleFindsItsValueWithinTheCap(t *testing.T) {
	var out strings.Builder
	if err := run(t.Context(), &out); err != nil {
		t.Fatal(err)
	}
	if want := "found \"hello\" among 30 hosts\nits writer had at most 8 sockets;"; !strings.HasPrefix(out.String(), want) {
		t.Fatalf("got:\n%swant it to start with:\n%s", &out, want)
	}
}
