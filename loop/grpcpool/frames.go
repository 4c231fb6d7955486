package grpcpool

import (
	"context"
	"encoding/binary"
	"net"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
)

// grpc-go tells nobody of a server's stream limit, or that it has said too_many_pings.
// So a session watches the HTTP/2 frames that arrive, above TLS. See RFC 9113, 4.1.
const (
	frameHeaderSize = 9
	frameSettings   = 0x4
	frameGoAway     = 0x7

	settingSize                 = 6
	settingMaxConcurrentStreams = 0x3

	// tooManyPings is a GOAWAY's payload after its stream ID: ENHANCE_YOUR_CALM, and why.
	tooManyPings = "\x00\x00\x00\x0btoo_many_pings"
	// maxWatchedPayload is more than the frames that are watched for have need of.
	maxWatchedPayload = 1 << 10
)

// watchFrames returns an option with the user's credentials, wrapped.
func (s *settings) watchFrames() grpc.DialOption {
	if s.bundle != nil {
		return grpc.WithCredentialsBundle(watchedBundle{s.bundle})
	}
	return grpc.WithTransportCredentials(watchedCreds{s.creds})
}

type watchedBundle struct{ credentials.Bundle }

func (b watchedBundle) TransportCredentials() credentials.TransportCredentials {
	return watchedCreds{b.Bundle.TransportCredentials()}
}

type watchedCreds struct {
	credentials.TransportCredentials
}

func (c watchedCreds) ClientHandshake(ctx context.Context, authority string, socket net.Conn) (net.Conn, credentials.AuthInfo, error) {
	conn, info, err := c.TransportCredentials.ClientHandshake(ctx, authority, socket)
	if err != nil {
		return nil, nil, err
	}
	return &watchedConn{Conn: conn, session: sessionOf(ctx)}, info, nil
}

// A watchedConn has one reader.
type watchedConn struct {
	net.Conn
	session *session
	// frame is as much of the present frame as has come and is of interest.
	frame []byte
	// skip is how much of a frame that is of no interest is still to come.
	skip int
}

func (c *watchedConn) Close() error {
	defer c.session.markClosed()
	return c.Conn.Close()
}

func (c *watchedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	for rest := p[:n]; len(rest) > 0; {
		rest = rest[c.consume(rest):]
	}
	return n, err
}

// consume takes bytes up to the end of a header or a payload, and returns how many.
func (c *watchedConn) consume(data []byte) int {
	if c.skip > 0 {
		n := min(c.skip, len(data))
		c.skip -= n
		return n
	}
	n := min(c.frameSize()-len(c.frame), len(data))
	if c.frame = append(c.frame, data[:n]...); len(c.frame) < frameHeaderSize {
		return n
	}
	kind, size := c.frame[3], c.frameSize()
	switch {
	case kind != frameSettings && kind != frameGoAway || size > frameHeaderSize+maxWatchedPayload:
		c.skip, c.frame = size-frameHeaderSize, c.frame[:0]
	case len(c.frame) == size:
		c.notice(kind, c.frame[frameHeaderSize:])
		c.frame = c.frame[:0]
	}
	return n
}

// frameSize is that of the header alone, until the header has come.
func (c *watchedConn) frameSize() int {
	if len(c.frame) < frameHeaderSize {
		return frameHeaderSize
	}
	return frameHeaderSize + int(binary.BigEndian.Uint32(c.frame)>>8)
}

func (c *watchedConn) notice(kind byte, payload []byte) {
	if kind == frameGoAway {
		if len(payload) > 4 && string(payload[4:]) == tooManyPings {
			c.session.slowPings()
		}
		return
	}
	for ; len(payload) >= settingSize; payload = payload[settingSize:] {
		if binary.BigEndian.Uint16(payload) == settingMaxConcurrentStreams {
			// At a limit of 0, one call waits inside grpc-go for the server to raise it.
			c.session.streamLimit.Store(int64(min(max(1, binary.BigEndian.Uint32(payload[2:])), maxCalls)))
		}
	}
}
