package httppool

import (
	"context"
	"encoding/binary"
	"errors"
	"net"
	"sync/atomic"
	"time"
)

// The numbers of HTTP/2 (RFC 9113) that this package needs.
const (
	clientPrefaceBytes = 24
	frameHeaderBytes   = 9
	settingBytes       = 6

	frameData         = 0
	frameHeaders      = 1
	frameSettings     = 4
	framePing         = 6
	frameGoAway       = 7
	frameContinuation = 9

	flagAck        = 1
	flagEndHeaders = 4

	settingMaxStreams = 3
)

// A frameScanner follows the frames in one direction of a connection.
type frameScanner struct {
	header [frameHeaderBytes]byte
	// filled counts the bytes of the next header, and left those before it begins.
	filled, left int
}

func (f *frameScanner) kind() byte         { return f.header[3] }
func (f *frameScanner) has(flag byte) bool { return f.header[4]&flag != 0 }

// next takes a part of a header or of a payload from the start of p. began says
// that it completed a header.
func (f *frameScanner) next(p []byte) (began bool, payload, rest []byte) {
	if f.left > 0 {
		n := min(f.left, len(p))
		f.left -= n
		return false, p[:n], p[n:]
	}
	n := copy(f.header[f.filled:], p)
	if f.filled += n; f.filled < frameHeaderBytes {
		return false, nil, nil
	}
	f.filled, f.left = 0, int(binary.BigEndian.Uint32(f.header[:])>>8)
	return true, nil, p[n:]
}

// findsPing scans all of p, and reports whether a ping begins in it.
func (f *frameScanner) findsPing(p []byte) (found bool) {
	for began := false; len(p) > 0; {
		began, _, p = f.next(p)
		found = found || began && f.kind() == framePing && !f.has(flagAck)
	}
	return found
}

// isBetweenFrames reports whether another frame may come next.
func (f *frameScanner) isBetweenFrames() bool {
	inHeaderBlock := (f.kind() == frameHeaders || f.kind() == frameContinuation) && !f.has(flagEndHeaders)
	return f.filled == 0 && f.left == 0 && !inHeaderBlock
}

// An http2Wire lies between net/http and the connection. It provides what
// http.ClientConn does not: the server's stream limit, and pings.
type http2Wire struct {
	net.Conn
	pinger pinger
	// limit is the server's stream limit, as far as net/http has dealt with it.
	limit     atomic.Int32
	goingAway atomic.Bool
	onLimit   func()
	// started gets nil when the server first allows a stream, or why it never will.
	started chan error

	// out holds the scanner of what is written. Whoever has taken it may write.
	out chan *frameScanner

	// The rest belongs to net/http's reader.
	in frameScanner
	// setting is the part of one that has been read. announced is the last limit read.
	setting      []byte
	announced    int32
	seenSettings bool
}

func newHTTP2Wire(conn net.Conn, onLimit func()) *http2Wire {
	w := &http2Wire{Conn: conn, onLimit: onLimit, started: make(chan error, 1), out: make(chan *frameScanner, 1), announced: maxStreams}
	w.limit.Store(-1)
	w.pinger.send = w.sendPing
	w.out <- &frameScanner{left: clientPrefaceBytes}
	return w
}

func (w *http2Wire) streamLimit() int { return int(w.limit.Load()) }

// awaitStreams returns when the server's settings allow a request.
func (w *http2Wire) awaitStreams(ctx context.Context) error {
	for {
		select {
		case err := <-w.started:
			return err
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(firstStreamWait):
			if w.streamLimit() == 0 {
				return errNoStreams
			}
		}
	}
}

func (w *http2Wire) Read(p []byte) (int, error) {
	// net/http comes back for more once it has dealt with every whole frame.
	inSettings := w.in.kind() == frameSettings && w.in.left > 0
	if w.seenSettings && !inSettings && w.limit.Swap(w.announced) != w.announced {
		if w.onLimit(); w.announced > 0 {
			offer(w.started, nil)
		}
	}
	n, err := w.Conn.Read(p)
	if n > 0 {
		w.pinger.noteHeard(w.scanInput(p[:n]))
	}
	if err != nil {
		offer(w.started, err)
	}
	return n, err
}

// scanInput reports whether p holds any part of a response.
func (w *http2Wire) scanInput(p []byte) (answered bool) {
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

func (w *http2Wire) scanSettings(payload []byte) {
	for _, b := range payload {
		if w.setting = append(w.setting, b); len(w.setting) < settingBytes {
			continue
		}
		if binary.BigEndian.Uint16(w.setting) == settingMaxStreams {
			w.announced = int32(min(binary.BigEndian.Uint32(w.setting[2:]), maxStreams))
		}
		w.setting = w.setting[:0]
	}
}

func (w *http2Wire) Write(p []byte) (int, error) {
	out := <-w.out
	defer func() { w.out <- out }()
	// The answer to a ping may come before the write returns, so it is noted first.
	before := *out
	if out.findsPing(p) {
		w.pinger.notePing()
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
func (w *http2Wire) sendPing() {
	select {
	case out := <-w.out:
		if out.isBetweenFrames() {
			w.pinger.notePing()
			// A failure reaches net/http's reader too.
			_, _ = w.Conn.Write([]byte{0, 0, 8, framePing, 0, 0, 0, 0, 0, 'b', 'e', 'r', 't', 'h', 0, 0, 0})
		}
		w.out <- out
	default:
	}
}

func (w *http2Wire) Close() error {
	offer(w.started, errors.New("the server chose HTTP/2 but did not start with valid settings"))
	return w.Conn.Close()
}
