// Package h2wire follows the frames of an HTTP/2 connection that net/http drives, to
// provide what http.ClientConn does not: the server's stream limit, and pings.
package h2wire

import (
	"context"
	"encoding/binary"
	"errors"
	"net"
	"sync/atomic"
	"time"
)

const (
	// MaxStreams bounds the requests on one connection, whatever the server allows.
	MaxStreams = 1000
	// firstStreamWait is how long a new connection's server may allow no stream at all.
	firstStreamWait = 5 * time.Second
)

// ErrNoStreams is for a connection on which no request can be sent.
var ErrNoStreams = errors.New("httppool: the server's HTTP/2 connections accept no requests")

// A Wire lies between net/http and the connection.
type Wire struct {
	net.Conn
	Pinger Pinger
	// limit is the server's stream limit, as far as net/http has dealt with it.
	limit     atomic.Int32
	goingAway atomic.Bool
	onLimit   func()
	// started gets nil when the server first allows a stream, or why it never will.
	started chan error

	// out holds the scanner of what is written. Only the goroutine that has taken it may
	// write, so that a ping never lands inside one of net/http's frames.
	out chan *frameScanner

	// The rest belongs to net/http's reader.
	in frameScanner
	// setting is the part of one that has been read. announced is the last limit read.
	setting      []byte
	announced    int32
	seenSettings bool
}

// New wraps conn. It calls onLimit, on net/http's reader, whenever the stream limit changes.
func New(conn net.Conn, onLimit func()) *Wire {
	w := &Wire{Conn: conn, onLimit: onLimit, started: make(chan error, 1), out: make(chan *frameScanner, 1), announced: MaxStreams}
	w.limit.Store(-1)
	w.Pinger.send = w.sendPing
	w.out <- &frameScanner{left: clientPrefaceBytes}
	return w
}

// GoingAway reports whether the server has sent a GOAWAY.
func (w *Wire) GoingAway() bool { return w.goingAway.Load() }

// StreamLimit returns the server's limit, or -1 before its settings have come.
func (w *Wire) StreamLimit() int { return int(w.limit.Load()) }

// AwaitStreams returns when the server's settings allow a request.
func (w *Wire) AwaitStreams(ctx context.Context) error {
	for {
		select {
		case err := <-w.started:
			return err
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(firstStreamWait):
			if w.StreamLimit() == 0 {
				return ErrNoStreams
			}
		}
	}
}

func (w *Wire) Read(p []byte) (int, error) {
	// net/http reads again only after it has applied every whole frame so far, so this
	// is the first moment at which a new limit is in force there too.
	inSettings := w.in.kind() == frameSettings && w.in.left > 0
	if w.seenSettings && !inSettings && w.limit.Swap(w.announced) != w.announced {
		if w.onLimit(); w.announced > 0 {
			w.reportStart(nil)
		}
	}
	n, err := w.Conn.Read(p)
	if n > 0 {
		w.Pinger.noteHeard(w.scanInput(p[:n]))
	}
	if err != nil {
		w.reportStart(err)
	}
	return n, err
}

// scanInput reports whether p holds any part of a response.
func (w *Wire) scanInput(p []byte) (answered bool) {
	for len(p) > 0 {
		began, payload, rest := w.in.next(p)
		if p = rest; !began && payload == nil {
			break
		}
		switch w.in.kind() {
		case frameData, frameHeaders:
			answered = true
		case frameGoAway:
			w.goingAway.Store(true)
		case frameSettings:
			w.seenSettings = true
			w.scanSettings(payload)
		}
	}
	return answered
}

func (w *Wire) scanSettings(payload []byte) {
	for _, b := range payload {
		if w.setting = append(w.setting, b); len(w.setting) < settingBytes {
			continue
		}
		if binary.BigEndian.Uint16(w.setting) == settingMaxStreams {
			w.announced = int32(min(binary.BigEndian.Uint32(w.setting[2:]), MaxStreams))
		}
		w.setting = w.setting[:0]
	}
}

func (w *Wire) Write(p []byte) (int, error) {
	out := <-w.out
	defer func() { w.out <- out }()
	// The answer to a ping may come before the write returns, so it is noted first.
	before := *out
	if out.findsPing(p) {
		w.Pinger.notePing()
	}
	n, err := w.Conn.Write(p)
	if n < len(p) {
		// After a timeout net/http may go on from where the write stopped.
		*out = before
		out.findsPing(p[:n])
	}
	return n, err
}

// sendPing does nothing while net/http is in the middle of writing. net/http
// ignores the answer to a ping that it did not send.
func (w *Wire) sendPing() {
	select {
	case out := <-w.out:
		if out.isBetweenFrames() {
			w.Pinger.notePing()
			// A failure reaches net/http's reader too.
			_, _ = w.Conn.Write([]byte{0, 0, 8, framePing, 0, 0, 0, 0, 0, 'b', 'e', 'r', 't', 'h', 0, 0, 0})
		}
		w.out <- out
	default:
	}
}

func (w *Wire) Close() error {
	w.reportStart(errors.New("the server chose HTTP/2 but did not start with valid settings"))
	return w.Conn.Close()
}

// reportStart ends AwaitStreams. Only the first call counts.
func (w *Wire) reportStart(err error) {
	select {
	case w.started <- err:
	default:
	}
}
