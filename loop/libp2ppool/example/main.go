// Command example runs a DHT of 30 libp2p hosts on loopback, each under a cap of 8 sockets.
// One host stores a value at the 20 closest, and another finds it. From the repository's root:
//
//	go run -C loop/libp2ppool ./example
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"

	"github.com/libp2p/go-libp2p"
	dht "github.com/libp2p/go-libp2p-kad-dht"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/berth/berth/loop"
	"github.com/berth/berth/loop/libp2ppool"
)

const hosts, maxConnections = 30, 8

func main() {
	if err := run(context.Background(), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer) error {
	ctx, stopLoops := context.WithCancel(ctx)
	defer stopLoops()
	var nodes []*node
	for range hosts {
		n, err := startNode(ctx)
		if err != nil {
			return err
		}
		defer n.close()
		if len(nodes) > 0 {
			if err := n.join(ctx, nodes[0]); err != nil {
				return err
			}
		}
		nodes = append(nodes, n)
	}

	writer, reader := nodes[hosts-1], nodes[1]
	if err := writer.dht.PutValue(ctx, "/note/greeting", []byte("hello")); err != nil {
		return err
	}
	value, err := reader.dht.GetValue(ctx, "/note/greeting")
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "found %q among %d hosts\n", value, hosts)

	stats, err := writer.loop.Stats(ctx)
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "its writer had at most %d sockets; it knows %d peers, and has dialled %d times\n",
		stats.PeakOpen, writer.dht.RoutingTable().Size(), stats.Dials)
	return nil
}

type node struct {
	loop *loop.Loop
	host host.Host
	dht  *dht.IpfsDHT
}

func startNode(ctx context.Context) (*node, error) {
	cfg := loop.DefaultConfig()
	cfg.MaxConnections = maxConnections
	l, err := loop.New(cfg)
	if err != nil {
		return nil, err
	}
	go l.Run(ctx)

	h, err := libp2p.New(libp2ppool.Option(l), libp2p.ListenAddrStrings("/ip4/127.0.0.1/tcp/0"))
	if err != nil {
		return nil, err
	}
	d, err := dht.New(h, dht.Mode(dht.ModeServer), dht.ProtocolPrefix("/example"), dht.BootstrapPeers(),
		dht.DisableAutoRefresh(), dht.NamespacedValidator("note", anyNote{}))
	if err != nil {
		h.Close()
		return nil, err
	}
	return &node{l, h, d}, nil
}

// join meets one host, and through it the others.
func (n *node) join(ctx context.Context, known *node) error {
	if err := n.host.Connect(ctx, peer.AddrInfo{ID: known.host.ID(), Addrs: known.host.Addrs()}); err != nil {
		return err
	}
	if _, err := n.dht.RoutingTable().TryAddPeer(known.host.ID(), true, false); err != nil {
		return err
	}
	_, err := n.dht.GetClosestPeers(ctx, string(n.host.ID()))
	return err
}

func (n *node) close() {
	n.dht.Close()
	n.host.Close()
}

type anyNote struct{}

func (anyNote) Validate(string, []byte) error        { return nil }
func (anyNote) Select(string, [][]byte) (int, error) { return 0, nil }
