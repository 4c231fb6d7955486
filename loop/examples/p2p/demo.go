package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"time"
)

const demoTimeout = time.Minute

var demoScript = []struct{ note, to, text string }{
	{"bob listens, so alice dials him", "bob", "hello, bob"},
	{"carol refuses dials. The punch can use three slots, so the direct connection goes", "carol", "hello, carol"},
	{"bob's contact is still in the cache", "bob", "back again"},
	{"the punched connection is reused", "carol", "still there?"},
	{"another punch: bob goes again, and carol stays", "dave", "hello, dave"},
	{"so she needs no second punch", "carol", "sorry to keep you"},
}

// demonstrate has alice, who has the fewest slots possible, chat with three peers.
func demonstrate(ctx context.Context, out io.Writer) error {
	ctx, cancel := context.WithTimeout(ctx, demoTimeout)
	defer cancel()
	r, err := startRendezvous(ctx, "127.0.0.1:0", 16)
	if err != nil {
		return err
	}
	defer r.stop()
	fmt.Fprintf(out, "# rendezvous on %s; each node has %d slots, one of them for the rendezvous\n", r.addr, minSlots)

	nodes := map[string]*node{}
	for _, name := range []string{"alice", "bob", "carol", "dave"} {
		s := settings{
			name: name, rendezvous: r.addr.String(), listen: "127.0.0.1:0",
			closed: name != "bob", slots: minSlots, timeout: demoTimeout,
		}
		n, err := startNode(ctx, s, log.New(out, fmt.Sprintf("%-5s | ", name), 0))
		if err != nil {
			return err
		}
		defer n.stop()
		nodes[name] = n
	}
	for _, step := range demoScript {
		fmt.Fprintf(out, "\n# %s\n", step.note)
		if err := nodes["alice"].send(ctx, step.to, step.text); err != nil {
			return err
		}
		select {
		case m := <-nodes[step.to].messages:
			nodes[step.to].log.Print(m)
		case <-ctx.Done():
			return fmt.Errorf("%s heard nothing: %w", step.to, ctx.Err())
		}
	}
	return nil
}
