package main

import (
	"context"
	"errors"
	"io"
	"log"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/berth/berth/loop"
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

func TestDemonstrationDialsPunchesAndRelays(t *testing.T) {
	t.Parallel()
	out := make(transcript, 256)
	err := run(t.Context(), nil, nil, out)
	text := out.String()
	if err != nil {
		t.Fatalf("%v\n%s", err, text)
	}
	found := func(pattern string) (all []string) {
		for _, m := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
			all = append(all, m[1])
		}
		return all
	}
	ids := found(`connection (\d+)`)
	if !slices.Equal(found(`over (\w+)`), []string{direct, punched, relayed, punched, direct}) ||
		!slices.Equal(found(`(\w+) +\| \w+ says`), []string{"bob", "carol", "dave", "carol", "bob"}) ||
		ids[1] != ids[3] || ids[0] == ids[4] {
		t.Errorf("the demonstration does not do what it says:\n%s", text)
	}
}

func twoNodes(t *testing.T, s settings) (ctx context.Context, alice, bob *node) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	r, err := startRendezvous(ctx, "", "127.0.0.1:0", 16)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(r.stop)
	s.rendezvous, s.listen, s.slots, s.patience = r.addr, "127.0.0.1:0", 16, 2*time.Second
	join := func(who string) *node {
		n, err := startNode(ctx, s, log.New(t.Output(), who+" | ", 0))
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(n.stop)
		return n
	}
	return ctx, join("alice"), join("bob")
}

func wantMessage(ctx context.Context, t *testing.T, to, from *node, quoted string) {
	t.Helper()
	select {
	case m := <-to.messages:
		if m.String() != from.name+" says "+quoted {
			t.Fatalf("got %s, want %s from %s", m, quoted, from.name)
		}
	case <-ctx.Done():
		t.Fatalf("%s never arrived", quoted)
	}
}

func TestNodesThatCallEachOtherAtOnceBothGetThrough(t *testing.T) {
	for way, s := range map[string]settings{direct: {}, punched: {closed: true}, relayed: {closed: true, noPunch: true}} {
		t.Run(way, func(t *testing.T) {
			t.Parallel()
			ctx, alice, bob := twoNodes(t, s)
			sent := make(chan error, 1)
			go func() { sent <- bob.send(ctx, alice.name, "one") }()
			if err := errors.Join(alice.send(ctx, bob.name, "two"), <-sent); err != nil {
				t.Fatal(err)
			}
			wantMessage(ctx, t, alice, bob, `"one"`)
			wantMessage(ctx, t, bob, alice, `"two"`)
		})
	}
}

func TestTypedLinesArriveInOrderAndAsText(t *testing.T) {
	ctx, alice, bob := twoNodes(t, settings{})
	longest := strings.Repeat("x", maxLine-1)
	typed := strings.ReplaceAll("bob one\r\n\n  bob \x1b[2Jtwo\nnobody lost\nbob "+longest, "bob ", bob.name+" ")
	if err := alice.sendLines(ctx, strings.NewReader(typed)); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{`"one"`, `"\x1b[2Jtwo"`, `"` + longest + `"`} {
		wantMessage(ctx, t, bob, alice, want)
	}
}

func TestAMessageThatMeetsAGoodbyeIsSentAgain(t *testing.T) {
	ctx, alice, bob := twoNodes(t, settings{})
	if err := alice.send(ctx, bob.name, "first"); err != nil {
		t.Fatal(err)
	}
	wantMessage(ctx, t, bob, alice, `"first"`)
	cleared := false
	err := alice.writeTo(ctx, bob.name, func(c *loop.Conn) (err error) {
		if cleared {
			return writeLine(c, "again")
		}
		cleared, err = true, bob.Clear(ctx, alice.name, loop.ClearOptions{})
		for ; err == nil; time.Sleep(time.Millisecond) {
			_, err = c.Write(nil) // until alice's loop has seen the goodbye
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	wantMessage(ctx, t, bob, alice, `"again"`)
}

func TestANodeWhoseInputEndsDeliversWhatItHasSent(t *testing.T) {
	t.Parallel()
	ctx, _, bob := twoNodes(t, settings{})
	const lines = 200
	text := strings.Repeat("x", maxLine-1)
	in, out := strings.Repeat(bob.name+" "+text+"\n", lines), make(transcript, 2*lines)
	ended := make(chan error, 1)
	go func() { ended <- run(ctx, []string{"node", "-rendezvous", bob.rendezvous}, strings.NewReader(in), out) }()
	first := <-bob.messages
	select {
	case err := <-ended:
		t.Fatalf("it left while bob had yet to read: %v", err)
	case <-time.After(300 * time.Millisecond):
	}
	for range lines - 1 {
		wantMessage(ctx, t, bob, &node{host: host{identity: identity{name: first.from}}}, `"`+text+`"`)
	}
	if err := <-ended; err != nil {
		t.Fatal(err)
	}
}

func TestUnsendableMessagesNameTheirCause(t *testing.T) {
	ctx, alice, bob := twoNodes(t, settings{})
	for _, c := range []struct{ peer, text, want string }{
		{strings.Repeat("0", 32), "hello", "no node of that name"},
		{alice.name, "hello", "this node"},
		{"bob", "hello", "32 hexadecimal digits"},
		{bob.name, strings.Repeat("x", maxLine), "longer than 4095 bytes"},
	} {
		if err := alice.send(ctx, c.peer, c.text); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("to %s: got %v, want %q", c.peer, err, c.want)
		}
	}
}

func TestOnlyTheHolderOfAKeyGoesByItsName(t *testing.T) {
	t.Parallel()
	ctx, alice, bob := twoNodes(t, settings{})
	other := strings.Repeat("0", 32)
	_, dialErr := alice.Connect(ctx, other, loop.Contact{Addrs: []string{bob.localAddr}})
	s := alice.settings
	s.rendezvous = other + "@" + alice.rendezvousAddr
	_, joinErr := startNode(ctx, s, alice.log)
	for holder, err := range map[string]error{bob.name: dialErr, alice.rendezvousName: joinErr} {
		if err == nil || !strings.Contains(err.Error(), holder) {
			t.Errorf("%s passed for another: %v", holder, err)
		}
	}
}

func TestAKeyFileKeepsTheName(t *testing.T) {
	path := filepath.Join(t.TempDir(), "key")
	made, madeErr := loadIdentity(path)
	read, readErr := loadIdentity(path)
	if err := errors.Join(madeErr, readErr, os.WriteFile(path, []byte("notes"), 0)); err != nil || made.name != read.name {
		t.Fatalf("made %s and read %s: %v", made.name, read.name, err)
	}
	if _, err := loadIdentity(path); err == nil || !strings.Contains(err.Error(), "is not a key") {
		t.Errorf("another file gave %v", err)
	}
}

func TestBadCommandLinesNameTheirCause(t *testing.T) {
	for args, want := range map[string]string{
		"chat":                    "unknown command",
		"node":                    "-rendezvous",
		"node alice":              "only flags",
		"node -max 1":             "-max is 1",
		"rendezvous -listen 7400": "7400",
	} {
		if err := run(t.Context(), strings.Fields(args), nil, io.Discard); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", args, err, want)
		}
	}
}
