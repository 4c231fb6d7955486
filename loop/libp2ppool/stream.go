package libp2ppool

import (
	"fmt"
	"io"
	"strings"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
)

// An open stream cannot mean a busy connection, since the DHT and pubsub keep theirs for ever.
// A stream keeps its connection busy for one of these times after its last I/O.
const (
	// answerPatience is for a blocked Write, and for a request that awaits its answer. The end that
	// opened the stream is taken to ask. It waits in Read, while the other end is at work outside Read.
	answerPatience = 30 * time.Second
	// pausePatience is for any other stream, which may be in the middle of a transfer. It
	// covers a lost segment far away.
	pausePatience = 2 * time.Second
)

// A stream starts with multistream-select: the asker sends this header, then the length of a
// protocol's name and the name. The answerer agrees by sending the same.
const header = "\x13/multistream/1.0.0\n"

// A habit is what is known of a protocol that recovers from a closed connection by itself.
type habit = int32

const (
	unknown habit = iota
	// The DHT's streams are idle as soon as a request has its answer; see exchange.
	requests
	// Identify runs on every new connection, so it says nothing of what one was made for.
	greeting
	// Pubsub's sender blocks in Read only to learn of a reset, and may never fall silent. Its
	// streams are always idle. The pool sees their traffic, and evicts quieter connections first.
	chatter
)

func habitOf(protocol string) habit {
	switch {
	case strings.Contains(protocol, "/kad/"):
		return requests
	case strings.HasPrefix(protocol, "/ipfs/id/"):
		return greeting
	case protocol == goodbyeProtocol+"\n":
		return chatter // or a goodbye would wait for itself
	case strings.Contains(protocol, "/meshsub/"), strings.Contains(protocol, "/floodsub/"), strings.Contains(protocol, "/randomsub/"):
		return chatter
	}
	return unknown
}

type stream struct {
	network.MuxedStream
	conn *conn
	asks bool

	reading, writing, unanswered, ended atomic.Bool
	lastIO, written                     atomic.Int64
	habit                               atomic.Int32
	// agreement is how many more bytes from the answerer only agree on the protocol.
	agreement atomic.Int64
	// opening collects the asker's first bytes, until the protocol is named.
	opening  []byte
	named    atomic.Bool
	exchange exchange

	// listed says that the stream is in conn.streams, where next follows it.
	listed atomic.Bool
	next   *stream
}

func (c *conn) newStream(inner network.MuxedStream, asks bool) *stream {
	s := &stream{MuxedStream: inner, conn: c, asks: asks}
	s.unanswered.Store(true)
	s.agreement.Store(int64(len(header)))
	s.use()
	return s
}

func (s *stream) busy(at time.Duration) bool {
	quiet, awaitsAnswer := at-time.Duration(s.lastIO.Load()), s.reading.Load() == s.asks
	switch habit := s.habit.Load(); {
	case s.ended.Load() || habit == chatter:
		return false
	case s.writing.Load():
		return quiet < answerPatience
	case habit == requests && s.exchange.owed.Load() > 0:
		return quiet < answerPatience
	case habit == requests:
		return quiet < minLinger || s.exchange.unused() && quiet < pausePatience
	case awaitsAnswer && s.unanswered.Load():
		return quiet < answerPatience
	}
	return quiet < pausePatience
}

// paused reports whether s, which is not busy, may yet be in the middle of a transfer.
func (s *stream) paused(at time.Duration) bool {
	return s.habit.Load() == unknown && !s.ended.Load() && at-time.Duration(s.lastIO.Load()) < longestPause
}

// use follows each change that may make s busy.
func (s *stream) use() {
	if s.habit.Load() != chatter {
		at := now()
		s.lastIO.Store(int64(at))
		s.conn.addStream(s)
		s.conn.use(at)
	}
}

func (s *stream) Read(p []byte) (int, error) {
	if s.reading.Store(true); s.asks {
		s.use()
	}
	n, err := s.MuxedStream.Read(p)
	s.reading.Store(false)
	if s.note(p[:n], !s.asks); n > 0 || !s.asks && err == io.EOF {
		s.use()
	}
	// Yamux adds an error to good data if it cannot tell the sender to go on. Callers would stop
	// there, though the rest may have arrived. If it has not, the next Read fails.
	if n > 0 && err != nil && s.conn.CapableConn.IsClosed() {
		return n, nil
	}
	return n, err
}

var errSpent = fmt.Errorf("%w: %w", network.ErrReset, &network.ConnError{ErrorCode: network.ConnGarbageCollected})

func (s *stream) Write(p []byte) (int, error) {
	s.writing.Store(true)
	defer s.writing.Store(false)
	// Failing now lets the caller try again, where bytes that were sent might be dropped unread.
	if s.use(); s.asks && s.conn.spent.Load() {
		return 0, errSpent
	}
	s.note(p, s.asks)
	n, err := s.MuxedStream.Write(p)
	s.written.Add(int64(n))
	s.use()
	return n, err
}

// note takes bytes that pass in either direction.
func (s *stream) note(p []byte, fromAsker bool) {
	if !s.named.Load() || s.habit.Load() == requests {
		s.exchange.note(p, fromAsker)
	}
	switch {
	case len(p) == 0:
	case fromAsker:
		s.unanswered.Store(true)
		s.noteOpening(p)
	case s.agreement.Add(-int64(len(p))) < 0:
		s.unanswered.Store(false)
	}
}

func (s *stream) noteOpening(p []byte) {
	// A name whose length takes more than one byte is none that habitOf knows.
	const nameAt, longestName = len(header) + 1, 127
	if s.named.Load() {
		return
	}
	if s.opening == nil {
		s.opening = make([]byte, 0, 64)
	}
	if s.opening = append(s.opening, p[:min(len(p), nameAt+longestName)]...); len(s.opening) < nameAt {
		return
	}
	switch name, length := s.opening[nameAt:], int(s.opening[nameAt-1]); {
	case string(s.opening[:len(header)]) != header || length > longestName:
	case len(name) < length:
		return
	default:
		s.agreement.Add(int64(1 + length))
		s.habit.Store(habitOf(string(name[:length])))
	}
	s.opening = nil
	s.named.Store(true)
	s.conn.noteProtocol(s)
}

// end leaves time for the next stream of a conversation.
func (s *stream) end() {
	switch habit := s.habit.Load(); {
	case s.ended.Load():
	case habit == unknown:
		s.conn.lingerUntil.Store(s.lastIO.Load() + int64(s.conn.linger))
	case habit == greeting && s.conn.newFor.Load() > 0:
		s.conn.newSince.Store(int64(now())) // a dial's caller has waited for this, and only now can use the connection
	}
	s.ended.Store(true)
}

func (s *stream) Close() error {
	if !s.ended.Load() && s.written.Load() >= bulk {
		s.conn.unreadUntil.Store(int64(now() + longestPause))
	}
	s.end()
	return s.MuxedStream.Close()
}

func (s *stream) Reset() error {
	s.end()
	return s.MuxedStream.Reset()
}

func (s *stream) ResetWithError(code network.StreamErrorCode) error {
	s.end()
	return s.MuxedStream.ResetWithError(code)
}
