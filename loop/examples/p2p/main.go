// P2p is a chat between nodes that may sit behind NATs. A node's name is the hash of
// its key, and all traffic is mutual TLS. Given a name alone, a node dials the peer
// if it can, or else punches, or else has the rendezvous server relay.
//
//	p2p                                    a demonstration on loopback
//	p2p rendezvous [flags]                 introduce nodes to each other
//	p2p node -rendezvous NAME@host:port    chat: each line of input is "PEER TEXT"
//
// Across machines, after go install ./loop/examples/p2p:
//
//	p2p rendezvous -key server.key -listen 0.0.0.0:7400                on a public host; prints its NAME
//	p2p node -key my.key -listen 0.0.0.0:0 -rendezvous NAME@HOST:7400  prints its own name
//
// Each way gets -patience, 4s by default, so a first message through the relay takes about
// 8s. A node drains and leaves when its input ends. Messages are not acknowledged, and
// anyone who has a key may join and be relayed without limit.
package main

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/berth/berth/loop"
)

const keyUsage = "`file` that keeps the key, and so the name; it is made if missing"

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Args[1:], os.Stdin, os.Stdout)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "p2p:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string, in io.Reader, out io.Writer) error {
	switch {
	case len(args) == 0:
		return demonstrate(ctx, out)
	case args[0] == "rendezvous":
		return runRendezvous(ctx, args[1:], out)
	case args[0] == "node":
		return runNode(ctx, args[1:], in, out)
	}
	return fmt.Errorf(`unknown command %q: use "rendezvous" or "node" (-h lists their flags), or nothing for a demonstration`, args[0])
}

func parse(flags *flag.FlagSet, args []string) error {
	_ = flags.Parse(args) // exits on an error
	if flags.NArg() > 0 {
		return fmt.Errorf("%s takes only flags, not %q", flags.Name(), flags.Arg(0))
	}
	return nil
}

func runRendezvous(ctx context.Context, args []string, out io.Writer) error {
	flags := flag.NewFlagSet("rendezvous", flag.ExitOnError)
	listen := flags.String("listen", "127.0.0.1:7400", "`ip:port` to listen on")
	keyFile := flags.String("key", "", keyUsage)
	slots := flags.Int("max", loop.DefaultConfig().MaxConnections, "most connections at once: one for each node, and two for each relay")
	if err := parse(flags, args); err != nil {
		return err
	}
	r, err := startRendezvous(ctx, *keyFile, *listen, *slots)
	if err != nil {
		return err
	}
	defer r.stop()
	fmt.Fprintln(out, "rendezvous on", r.addr)
	<-ctx.Done()
	return nil
}

func runNode(ctx context.Context, args []string, in io.Reader, out io.Writer) error {
	var s settings
	flags := flag.NewFlagSet("node", flag.ExitOnError)
	flags.StringVar(&s.keyFile, "key", "", keyUsage)
	flags.StringVar(&s.rendezvous, "rendezvous", "", "`NAME@host:port` of the rendezvous server")
	flags.StringVar(&s.listen, "listen", "127.0.0.1:0", "`ip:port` to listen and punch on; 0.0.0.0:0 to reach other machines")
	flags.BoolVar(&s.closed, "closed", false, "refuse direct connections, as a firewall would")
	flags.BoolVar(&s.noPunch, "no-punch", false, "ignore calls to punch, so that callers need the relay")
	flags.IntVar(&s.slots, "max", loop.DefaultConfig().MaxConnections, "most connections at once")
	flags.DurationVar(&s.patience, "patience", 4*time.Second, "how long to try each way to a peer")
	if err := parse(flags, args); err != nil {
		return err
	}
	n, err := startNode(ctx, s, log.New(out, "", 0))
	if err != nil {
		return err
	}
	defer n.stop()
	ended := make(chan error, 1)
	// Stopping the loop could cut off the last messages, in either direction.
	go func() { ended <- errors.Join(n.sendLines(ctx, in), n.Drain(ctx)) }()
	for {
		select {
		case m := <-n.messages:
			n.log.Print(m)
		case err := <-ended:
			for len(n.messages) > 0 {
				n.log.Print(<-n.messages)
			}
			return err
		case <-ctx.Done():
			return nil
		}
	}
}

func (n *node) sendLines(ctx context.Context, in io.Reader) error {
	lines := bufio.NewScanner(in)
	for lines.Scan() {
		peer, text, _ := strings.Cut(strings.TrimSpace(lines.Text()), " ")
		if peer == "" {
			continue
		}
		if err := n.send(ctx, peer, text); err != nil {
			n.log.Printf("not sent to %.80q: %v", peer, err)
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return errLongLine
	}
	return lines.Err()
}
