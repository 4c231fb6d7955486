package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"time"
)

var demoScript = []struct{ note, to, text string }{
	{"bob listens, so alice dials him", "bob", "hello, bob"},
	{"carol refuses dials, so they punch", "carol", "hello, carol"},
	{"dave cannot be punched either, so the server relays. alice is full, and has given up bob", "dave", "hello, dave"},
	{"the punched connection was kept", "carol", "still there?"},
	{"bob is dialled again, at the cost of the least recently used connection", "bob", "back again"},
}

// demonstrate has alice, who has room for two peers, chat with three.
func demonstrate(ctx context.Context, out io.Writer) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	r, err := startRendezvous(ctx, "", "127.0.0.1:0", 16)
	if err != nil {
		return err
	}
	defer r.stop()
	fmt.Fprintln(out, "# rendezvous on", r.addr)

	nodes := map[string]*node{}
	for _, who := range []string{"alice", "bob", "carol", "dave"} {
		s := settings{
			rendezvous: r.addr, listen: "127.0.0.1:0", closed: who != "bob", noPunch: who == "dave",
			slots: 3, patience: 2 * time.Second,
		}
		if nodes[who], err = startNode(ctx, s, log.New(out, fmt.Sprintf("%-5s | ", who), 0)); err != nil {
			return err
		}
		defer nodes[who].stop()
	}
	for _, step := range demoScript {
		fmt.Fprintf(out, "\n# %s\n", step.note)
		to := nodes[step.to]
		if err := nodes["alice"].send(ctx, to.name, step.text); err != nil {
			return err
		}
		select {
		case m := <-to.messages:
			to.log.Print(m)
		case <-ctx.Done():
			return fmt.Errorf("%s heard nothing: %w", step.to, ctx.Err())
		}
	}
	return nil
}
