package loop_test

import (
	"bufio"
	"context"
	"fmt"
	"log"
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
	conn, err := l.Checkout(ctx, addr)
	if err != nil {
		return err
	}
	defer conn.Release()
	_, err = fmt.Fprintln(conn, line)
	return err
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
