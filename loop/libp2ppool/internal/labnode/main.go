// Command labnode is the libp2p host that bench/natlab runs inside its network namespaces.
//
//	labnode relay LISTEN
//	labnode stock|berth LISTEN RELAY
//
// It prints its address or ID. A node then calls each peer whose ID it reads, through the
// relay, and reports every direct connection that DCUtR gives it.
package main

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"net"
	"os"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/event"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/client"
	"github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/relay"
	"github.com/libp2p/go-libp2p/p2p/protocol/holepunch"
	"github.com/libp2p/go-libp2p/p2p/protocol/ping"
	"github.com/libp2p/go-libp2p/p2p/transport/tcp"
	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/berth/berth/loop"
	"github.com/berth/berth/loop/libp2ppool"
)

func main() {
	if len(os.Args) < 3 || os.Args[1] != "relay" && len(os.Args) < 4 {
		log.Fatal("usage: labnode relay LISTEN, or labnode stock|berth LISTEN RELAY")
	}
	// DCUtR uses only public addresses, and the lab's are in the ranges for documentation.
	manet.Unroutable4 = slices.DeleteFunc(manet.Unroutable4, func(n *net.IPNet) bool {
		return n.String() == "198.51.100.0/24" || n.String() == "203.0.113.0/24"
	})
	ctx, role := context.Background(), os.Args[1]
	var l *loop.Loop
	transport := libp2p.Transport(tcp.NewTCPTransport)
	if role != "stock" {
		l = must(loop.New(loop.DefaultConfig()))
		go l.Run(ctx)
		transport = libp2ppool.Option(l)
	}
	h := must(libp2p.New(transport, libp2p.ListenAddrStrings(os.Args[2]), libp2p.EnableHolePunching()))
	if role == "relay" {
		must(relay.New(h))
		fmt.Printf("relay at %s/p2p/%s\n", os.Args[2], h.ID())
		select {}
	}

	identified := must(h.EventBus().Subscribe(new(event.EvtPeerIdentificationCompleted)))
	via := must(peer.AddrInfoFromString(os.Args[3]))
	go func() {
		for e := range identified.Out() {
			if c := e.(event.EvtPeerIdentificationCompleted).Conn; c.RemotePeer() != via.ID && !c.Stat().Limited {
				go report(ctx, h, l, c)
			}
		}
	}()
	must(client.Reserve(ctx, h, *via))
	// The service starts once identify has told it the NAT's address, and has no event for that.
	for !slices.Contains(h.Mux().Protocols(), holepunch.Protocol) {
		time.Sleep(50 * time.Millisecond)
	}
	fmt.Println("joined as", h.ID())
	circuit := ma.StringCast(os.Args[3] + "/p2p-circuit")
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		if err := h.Connect(ctx, peer.AddrInfo{ID: must(peer.Decode(lines.Text())), Addrs: []ma.Multiaddr{circuit}}); err != nil {
			log.Fatal(err)
		}
	}
}

// report pings over c, which is direct, and says what the loop takes it for.
func report(ctx context.Context, h host.Host, l *loop.Loop, c network.Conn) {
	if result := <-ping.Ping(ctx, h, c.RemotePeer()); result.Error != nil {
		log.Fatal(result.Error)
	}
	kind := "stock"
	if l != nil {
		lease := must(l.Checkout(ctx, c.RemotePeer().String()))
		defer lease.Release()
		kind = lease.Kind().String()
	}
	fmt.Printf("pinged %s at %s over a %s connection\n", c.RemotePeer(), c.RemoteMultiaddr(), kind)
}

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}
