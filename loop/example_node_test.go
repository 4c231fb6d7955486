package loop_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"log"
	"syscall"
	"time"

	"github.com/berth/berth/loop"
)

// startNode listens, and passes on each line that any peer sends, whichever end dialled.
func startNode(ctx context.Context, heard func(line string)) (*loop.Loop, *loop.Listener, error) {
	l, err := loop.New(loop.DefaultConfig(), loop.WithHandshake(func(_ context.Context, link loop.Link) (loop.Link, error) {
		link.Value, link.Watch = bufio.NewReader(link.Conn), true
		return link, nil
	}))
	if err != nil {
		return nil, nil, err
	}
	go l.Run(ctx)
	go func() {
		for {
			select {
			case conn := <-l.Incoming():
				go func() {
					defer conn.Close() // does nothing after Release
					conn.SetReadDeadline(time.Now().Add(10 * time.Second))
					if line, err := conn.Value().(*bufio.Reader).ReadSlice('\n'); err == nil {
						heard(string(line))
						conn.Release()
					}
				}()
			case <-l.Done():
				return
			}
		}
	}()
	ln, err := l.Listen(ctx, loop.Contact{LocalAddr: "127.0.0.1:0"})
	return l, ln, err
}

func sendLine(ctx context.Context, l *loop.Loop, addr, line string) error {
	for try := 1; ; try++ {
		conn, err := l.Checkout(ctx, addr)
		if err != nil {
			return err
		}
		conn.SetWriteDeadline(time.Now().Add(10 * time.Second))
		_, err = fmt.Fprintln(conn, line)
		conn.Release()
		if !errors.Is(err, syscall.EPIPE) || try == 3 { // EPIPE: the other end was closing it
			return err
		}
	}
}

// A minimal peer-to-peer node both listens and dials, under one cap.
func Example_node() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	heard := make(chan string)
	hear := func(line string) { heard <- line }
	alice, _, err := startNode(ctx, hear)
	if err != nil {
		log.Fatal(err)
	}
	_, bob, err := startNode(ctx, hear)
	if err != nil {
		log.Fatal(err)
	}
	if err := sendLine(ctx, alice, bob.Addr().String(), "hello"); err != nil {
		log.Fatal(err)
	}
	fmt.Print(<-heard)
	// Output: hello
}

// Both ends make this call at about the same time, each with the other's address.
func ExampleLoop_Connect_punch() {
	ctx, l, stop := examplePool(loop.DefaultConfig())
	defer stop()
	ln, err := l.Listen(ctx, loop.Contact{LocalAddr: "127.0.0.1:0"})
	if err != nil {
		log.Fatal(err)
	}
	myName, bobsPublicAddr := "alice", "127.0.0.1:7401" // from your rendezvous server

	conn, err := l.Connect(ctx, "bob", loop.Contact{
		Kind:      loop.HolePunched,
		Addrs:     []string{bobsPublicAddr},
		LocalAddr: ln.Addr().String(), // the port that the rendezvous server saw
		Server:    myName < "bob",     // true at exactly one end
	})
	if err != nil {
		log.Fatal(err)
	}
	defer conn.Release()
}

// A UDP punch can start at a time that both ends have agreed. The hook runs once the punch
// has its slot; after a sleep before Connect, a full pool would still have to evict.
func ExampleWithControl_agreedStart() {
	starts := map[string]time.Time{"127.0.0.1:7401": time.Now().Add(3 * time.Second)}

	_, _, stop := examplePool(loop.DefaultConfig(),
		loop.WithControl(func(ctx context.Context, _, address string, _ syscall.RawConn) error {
			select {
			case <-time.After(time.Until(starts[address])): // at once for any other address
				return nil
			case <-ctx.Done():
				return ctx.Err()
			}
		}))
	defer stop()
}
