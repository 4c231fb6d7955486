package libp2ppool_test

import (
	"context"
	"fmt"
	"log"

	"github.com/libp2p/go-libp2p"

	"github.com/berth/berth/loop"
	"github.com/berth/berth/loop/libp2ppool"
)

func ExampleOption() {
	l, err := loop.New(loop.DefaultConfig())
	if err != nil {
		log.Fatal(err)
	}
	life, stop := context.WithCancel(context.Background()) // not a signal's context: the host must close first
	defer stop()
	go l.Run(life)

	host, err := libp2p.New(libp2ppool.Option(l), libp2p.ListenAddrStrings("/ip4/127.0.0.1/tcp/0"))
	if err != nil {
		log.Fatal(err)
	}
	defer host.Close()

	fmt.Println("listening on", len(host.Addrs()), "address")
	// Output: listening on 1 address
}
