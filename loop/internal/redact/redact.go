// Package redact makes the user's text fit for errors and logs: quoted, short
// and without passwords.
package redact

import (
	"regexp"
	"strconv"
	"strings"
)

// MaxQuoted is how many bytes of the user's text an error repeats.
const MaxQuoted = 80

// Quote makes the user's text safe and short enough for an error. Any text may be
// a pasted URL, so it hides passwords as Peer does.
func Quote(text string) string {
	if text = Peer(text); len(text) > MaxQuoted {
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

// passwordParameter takes the value bare, or quoted as libpq, ADO and ODBC do.
var passwordParameter = regexp.MustCompile(`(?i)((?:password|passwd|pwd)\s*=\s*)('(?:\\.|[^'])*'|"[^"]*"|\{[^}]*\}|[^&\s]+)`)

// Peer hides the password in a peer's name, which may be a pasted URL or a data
// source name: "user:password@host", with or without a scheme, or "password=...".
func Peer(peer string) string {
	peer = passwordParameter.ReplaceAllString(peer, "${1}xxxxx")
	at := strings.LastIndexByte(peer, '@')
	if at < 0 {
		return peer
	}
	start := 0
	if scheme := strings.Index(peer[:at], "://"); scheme >= 0 {
		start = scheme + len("://")
	}
	if user, _, found := strings.Cut(peer[start:at], ":"); found && !strings.Contains(user, "/") {
		return peer[:start] + user + ":xxxxx" + peer[at:]
	}
	return peer
}
