package loop

import (
	"strconv"
	"strings"
)

// maxQuotedInput is how many bytes of the user's text an error repeats.
const maxQuotedInput = 80

// quoteInput makes the user's text safe and short enough for an error.
func quoteInput(text string) string {
	if len(text) > maxQuotedInput {
		return strconv.Quote(text[:maxQuotedInput]) + "..."
	}
	return strconv.Quote(text)
}

// quoteAddress is quoteInput without the credentials of a pasted URL.
func quoteAddress(addr string) string {
	if at := strings.LastIndexByte(addr, '@'); at > 0 && strings.Contains(addr[:at], ":") {
		return "..." + quoteInput(addr[at:])
	}
	return quoteInput(addr)
}

// hidePassword is for a peer's name, which may be a pasted URL with a login.
func hidePassword(peer string) string {
	scheme, rest, _ := strings.Cut(peer, "://")
	at := strings.LastIndexByte(rest, '@')
	if user, _, found := strings.Cut(rest[:max(at, 0)], ":"); found && !strings.Contains(user, "/") {
		return scheme + "://" + user + ":xxxxx" + rest[at:]
	}
	return peer
}
