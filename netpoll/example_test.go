package netpoll_test

import (
	"fmt"
	"log"
	"net/netip"
	"syscall"

	"github.com/berth/berth/netpoll"
)

// A connect that blocks no goroutine of its own.
func Example() {
	listener, addr, err := netpoll.Listen(netpoll.Addr{IP: netip.MustParseAddrPort("127.0.0.1:0")}, false)
	if err != nil {
		log.Fatal(err)
	}
	defer syscall.Close(listener)
	poller, err := netpoll.Open()
	if err != nil {
		log.Fatal(err)
	}
	defer poller.Close()

	fd, err := netpoll.Connect(addr, netpoll.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer syscall.Close(fd)
	if err := poller.Add(fd, 7, netpoll.Writable); err != nil {
		log.Fatal(err)
	}

	events := make([]netpoll.Event, 8)
	for n := 0; n == 0; {
		if err := poller.Wait(); err != nil {
			log.Fatal(err)
		}
		if n, err = poller.Poll(events); err != nil {
			log.Fatal(err)
		}
	}
	_, remote, err := netpoll.Connected(fd)
	fmt.Println(events[0].Token, remote == addr, err)
	// Output: 7 true <nil>
}
