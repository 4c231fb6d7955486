package h2wire

import "encoding/binary"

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

// GoAway returns the frame that ends a connection, with no error, after the given stream.
func GoAway(lastStream uint32) []byte {
	const payloadBytes = 8
	frame := make([]byte, frameHeaderBytes+payloadBytes)
	frame[2], frame[3] = payloadBytes, frameGoAway
	binary.BigEndian.PutUint32(frame[frameHeaderBytes:], lastStream)
	return frame
}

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
