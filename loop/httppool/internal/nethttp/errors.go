package nethttp

import (
	"errors"
	"slices"
	"strings"
)

// These are the texts of errors that net/http does not export, and that libraries search for.
const (
	CancelledText        = "net/http: request canceled"
	HandshakeTimeoutText = "net/http: TLS handshake timeout"
	HeaderTimeoutText    = "net/http: timeout awaiting response headers"
)

// net/http does not export these HTTP/2 errors either, so they are known by their texts.
var (
	unsentTexts = []string{"client conn not usable", "client conn could not be established", "graceful shutdown GOAWAY"}
	lostTexts   = []string{"server sent GOAWAY and closed the connection", "client connection lost"}
)

// IsUnsent reports whether an HTTP/2 request failed without the server's having processed it.
func IsUnsent(err error) bool { return mentions(err, unsentTexts) }

// IsConnectionLost reports whether an HTTP/2 request's connection ended under it.
func IsConnectionLost(err error) bool { return mentions(err, lostTexts) }

func mentions(err error, texts []string) bool {
	text, ours := strings.CutPrefix(err.Error(), "http2: ")
	// What follows a semicolon may be the server's own words.
	text, _, _ = strings.Cut(text, ";")
	return ours && slices.ContainsFunc(texts, func(known string) bool { return strings.HasSuffix(text, known) })
}

// streamError has the shape that net/http's own converts to, through errors.As.
type streamError struct {
	StreamID uint32
	Code     uint32
	Cause    error
}

func (streamError) Error() string { return "HTTP/2 stream error" }

// IsRefusedStream reports whether the server reset an HTTP/2 request with REFUSED_STREAM.
func IsRefusedStream(err error) bool {
	const refusedStream = 7
	reset, ok := errors.AsType[streamError](err)
	return ok && reset.Code == refusedStream
}
