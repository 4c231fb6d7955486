package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"regexp"
	"strings"
	"time"

	"github.com/berth/berth/loop"
)

// Everything on the wire is a line of text.
const (
	maxLine     = 4096
	lineTimeout = 10 * time.Second
)

var (
	errLongLine = fmt.Errorf("a line is longer than %d bytes", maxLine-1)
	namePattern = regexp.MustCompile(`^[A-Za-z0-9_-]{1,32}$`)
)

func checkName(name string) error {
	if !namePattern.MatchString(name) {
		return fmt.Errorf(`%.80q is not a name: use 1 to 32 ASCII letters, digits, "-" and "_"`, name)
	}
	return nil
}

// startSession gives link the reader that stays with it from lease to lease, and
// has the loop deliver it when the other end speaks.
func startSession(link *loop.Link) *bufio.Reader {
	reader := bufio.NewReaderSize(link.Conn, maxLine)
	link.Value, link.Watch = reader, true
	return reader
}

func readerOf(c *loop.Conn) *bufio.Reader { return c.Value().(*bufio.Reader) }

func readLine(c net.Conn, reader *bufio.Reader) (string, error) {
	if err := c.SetReadDeadline(time.Now().Add(lineTimeout)); err != nil {
		return "", err
	}
	line, err := reader.ReadSlice('\n')
	if errors.Is(err, bufio.ErrBufferFull) {
		return "", errLongLine
	}
	return strings.TrimRight(string(line), "\r\n"), err
}

func writeLine(c net.Conn, words ...string) error {
	if err := c.SetWriteDeadline(time.Now().Add(lineTimeout)); err != nil {
		return err
	}
	_, err := io.WriteString(c, strings.Join(words, " ")+"\n")
	return err
}

// readLines handles at least one line, and then all that the reader holds: the
// loop watches the socket, and would not see those.
func readLines(c *loop.Conn, handle func(line string)) error {
	for reader := readerOf(c); ; {
		line, err := readLine(c, reader)
		if err != nil {
			return err
		}
		if handle(line); reader.Buffered() == 0 {
			return nil
		}
	}
}

// A host is a running loop.
type host struct {
	*loop.Loop
	cancel context.CancelFunc
}

// start runs l, and passes what idle connections receive to handle. A connection
// has a goroutine only while it has something to read.
func (h *host) start(ctx context.Context, l *loop.Loop, handle func(ctx context.Context, peer, line string)) {
	h.Loop = l
	ctx, h.cancel = context.WithCancel(ctx)
	go l.Run(ctx)
	go func() {
		for {
			select {
			case c := <-l.Incoming():
				go func() {
					defer c.Close()
					if readLines(c, func(line string) { handle(ctx, c.Peer(), line) }) == nil {
						c.Release()
					}
				}()
			case <-l.Done():
				return
			}
		}
	}()
}

func (h *host) stop() {
	h.cancel()
	<-h.Done()
}
