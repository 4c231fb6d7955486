// Package redact makes the user's text fit for errors and logs: quoted, short
// and without passwords.
package redact

import (
	"strconv"
	"strings"
)

// MaxQuoted is how many bytes of the user's text an error repeats.
const MaxQuoted = 80

// Quote makes the user's text safe and short enough for an error.
func Quote(text string) string {
	if len(text) > MaxQuoted {
		return strconv.Quote(text[:MaxQuoted]) + "..."
	}
	return strconv.Quote(text)
}

// Address is Quote without the credentials of a pasted URL.
func Address(addr string) string {
	if at := strings.LastIndexByte(addr, '@'); at > 0 && strings.Contains(addr[:at], ":") {
		return "..." + Quote(addr[at:])
	}
	return Quote(addr)
}

// Peer is for a peer's name, which may be a pasted URL with a login.
func Peer(peer string) string {
	scheme, rest, _ := strings.Cut(peer, "://")
	at := strings.LastIndexByte(rest, '@')
	if user, _, found := strings.Cut(rest[:max(at, 0)], ":"); found && !strings.Contains(user, "/") {
		return scheme + "://" + user + ":xxxxx" + rest[at:]
	}
	return peer
}
