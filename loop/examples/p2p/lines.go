package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"syscall"
	"time"

	"github.com/berth/berth/loop"
)

// Inside TLS, everything is a line of text.
const (
	maxLine     = 4096
	lineTimeout = 10 * time.Second
	writeTries  = 3
)

var errLongLine = fmt.Errorf("a line is longer than %d bytes", maxLine-1)

// readLine takes no byte past the line's end. TLS has a buffer, so that is cheap.
func readLine(c net.Conn, start ...byte) (string, error) {
	if err := c.SetReadDeadline(time.Now().Add(lineTimeout)); err != nil {
		return "", err
	}
	for line, next := start, make([]byte, 1); len(line) <= maxLine; line = append(line, next[0]) {
		if n := len(line) - 1; n >= 0 && line[n] == '\n' {
			return string(line[:n]), c.SetReadDeadline(time.Time{})
		}
		if _, err := io.ReadFull(c, next); err != nil {
			return "", err
		}
	}
	return "", errLongLine
}

func writeLine(c net.Conn, words ...string) error {
	if err := c.SetWriteDeadline(time.Now().Add(lineTimeout)); err != nil {
		return err
	}
	if _, err := io.WriteString(c, strings.Join(words, " ")+"\n"); err != nil {
		return err
	}
	return c.SetWriteDeadline(time.Time{})
}

// A host is a running loop.
type host struct {
	*loop.Loop
	identity
	cancel context.CancelFunc
	hear   func(peer, line string)
}

// start runs the loop. A connection has a goroutine only while it has something to read.
func (h *host) start(ctx context.Context) {
	ctx, h.cancel = context.WithCancel(ctx)
	go h.Run(ctx)
	go func() {
		for {
			select {
			case c := <-h.Incoming():
				go h.finish(c)
			case <-h.Done():
				return
			}
		}
	}()
}

// finish hears all that c holds, and ends the lease. That may be nothing: a TLS session
// ticket has a connection delivered too.
func (h *host) finish(c *loop.Conn) {
	defer c.Close()
	for first := make([]byte, 1); ; {
		if n, _ := c.ReadIdle(first, 0); n == 0 {
			c.Release() // which closes it if that read failed
			return
		}
		line, err := readLine(c, first...)
		if err != nil {
			return
		}
		h.hear(c.Peer(), line)
	}
}

// writeTo calls write with a connection to peer. If that finds the peer saying
// goodbye, which a full one may do at any time, it is called with another.
func (h *host) writeTo(ctx context.Context, peer string, write func(*loop.Conn) error) (err error) {
	for range writeTries {
		var c *loop.Conn
		if c, err = h.Checkout(ctx, peer); err != nil {
			break
		}
		err = write(c)
		if c.Release(); !errors.Is(err, syscall.EPIPE) {
			break
		}
	}
	return err
}

func (h *host) stop() {
	h.cancel()
	<-h.Done()
}
