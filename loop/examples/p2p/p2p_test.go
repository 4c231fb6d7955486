package main

import (
	"context"
	"errors"
	"io"
	"log"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
)

// transcript takes writes from any goroutine.
type transcript chan string

func (tr transcript) Write(p []byte) (int, error) {
	tr <- string(p)
	return len(p), nil
}

func (tr transcript) String() (text string) {
	for len(tr) > 0 {
		text += <-tr
	}
	return text
}

func TestDemonstrationDialsPunchesAndReachesEvictedPeersAgain(t *testing.T) {
	out := make(transcript, 256)
	err := run(t.Context(), nil, nil, out)
	text := out.String()
	if err != nil {
		t.Fatalf("%v\n%s", err, text)
	}
	for pattern, want := range map[string][]string{
		`sent to (\w+) over (\w+)`:              {"bob direct", "carol punched", "bob direct", "carol punched", "dave punched", "carol punched"},
		`evicted (\w+) connection \d+ to (\w+)`: {"direct bob", "direct bob"},
		`(\w+) +\| alice says "(\w+)`:           {"bob hello", "carol hello", "bob back", "carol still", "dave hello", "carol sorry"},
	} {
		var got []string
		for _, m := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
			got = append(got, m[1]+" "+m[2])
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s: got %q, want %q in\n%s", pattern, got, want, text)
		}
	}
}

func meetingPlace(t *testing.T) (ctx context.Context, join func(name string, closed bool) (*node, error)) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	r, err := startRendezvous(ctx, "127.0.0.1:0", 16)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(r.stop)
	return ctx, func(name string, closed bool) (*node, error) {
		s := settings{name: name, rendezvous: r.addr.String(), listen: "127.0.0.1:0", closed: closed, slots: 16, timeout: time.Minute}
		n, err := startNode(ctx, s, log.New(t.Output(), name+" | ", 0))
		if err == nil {
			t.Cleanup(n.stop)
		}
		return n, err
	}
}

func twoNodes(t *testing.T, closed bool) (ctx context.Context, alice, bob *node) {
	ctx, join := meetingPlace(t)
	alice, aliceErr := join("alice", closed)
	bob, bobErr := join("bob", closed)
	if err := errors.Join(aliceErr, bobErr); err != nil {
		t.Fatal(err)
	}
	return ctx, alice, bob
}

func wantMessage(ctx context.Context, t *testing.T, n *node, want string) {
	t.Helper()
	select {
	case m := <-n.messages:
		if m.String() != want {
			t.Fatalf("%s got %s, want %s", n.name, m, want)
		}
	case <-ctx.Done():
		t.Fatalf("%s never got %s", n.name, want)
	}
}

func TestNodesThatCallEachOtherAtOnceBothGetThrough(t *testing.T) {
	ctx, alice, bob := twoNodes(t, true)
	sent := make(chan error, 1)
	go func() { sent <- bob.send(ctx, "alice", "one") }()
	if err := errors.Join(alice.send(ctx, "bob", "two"), <-sent); err != nil {
		t.Fatal(err)
	}
	wantMessage(ctx, t, alice, `bob says "one"`)
	wantMessage(ctx, t, bob, `alice says "two"`)
}

func TestTypedLinesArriveInOrderAndAsText(t *testing.T) {
	ctx, alice, bob := twoNodes(t, false)
	typed := "bob one\r\n\n  bob \x1b[2Jtwo\nnobody lost\nbob three"
	if err := alice.sendLines(ctx, strings.NewReader(typed)); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{`"one"`, `"\x1b[2Jtwo"`, `"three"`} {
		wantMessage(ctx, t, bob, "alice says "+want)
	}
}

func TestUnsendableMessagesNameTheirCause(t *testing.T) {
	ctx, alice, _ := twoNodes(t, false)
	for _, c := range []struct{ peer, text, want string }{
		{"nobody", "hello", "no node of that name"},
		{"alice", "hello", "this node"},
		{"b@b", "hello", "is not a name"},
		{"bob", strings.Repeat("x", maxLine), "longer than 4095 bytes"},
	} {
		if err := alice.send(ctx, c.peer, c.text); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("to %s: got %v, want %q", c.peer, err, c.want)
		}
	}
}

func TestATakenNameIsRefused(t *testing.T) {
	_, join := meetingPlace(t)
	if _, err := join("alice", false); err != nil {
		t.Fatal(err)
	}
	if _, err := join("alice", false); !errors.Is(err, errNameTaken) {
		t.Fatalf("got %v", err)
	}
}

func TestBadCommandLinesNameTheirCause(t *testing.T) {
	for args, want := range map[string]string{
		"chat":                    "unknown command",
		"node":                    "-name",
		"node alice":              "only flags",
		"node -name alice -max 3": "-max is 3",
		"rendezvous -listen 7400": "7400",
	} {
		if err := run(t.Context(), strings.Fields(args), nil, io.Discard); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", args, err, want)
		}
	}
}
