package redact

import (
	"regexp"
	"strings"
)

// This file finds secrets in the two ways that they are written. Where a text can be
// read in two ways, more is hidden. whole says that the text is one name and nothing
// else, so that a secret may hold spaces.

// A span is the place of a secret in a text.
type span struct{ start, end int }

var (
	scheme = regexp.MustCompile(`[a-zA-Z][a-zA-Z0-9+.-]*://`)
	word   = regexp.MustCompile(`\S+`)
	// user ends at the colon before a password.
	user = regexp.MustCompile(`^[^\s:/?#\[]*:`)
	// port is what follows the colon of a host, and so is no password.
	port = regexp.MustCompile(`^\d{1,5}[/?#\s]`)
	// afterHost shows that the "@" before it has ended the password: a host that is
	// clearly one, a path with an "@name" in it, or a query.
	afterHost = regexp.MustCompile(`^(?:[\w.-]+:\d+[/?\s]|[\w-]+\.[\w.-]*\w\w[/?\s]|\[[\w:.%]+\]|\w+\([^@]*\)/|[^@]*(?:/@|\?\w+=|\s\w+=))`)
)

// userPasswords finds the password of each "user:password@host", with a scheme or without.
func userPasswords(text string, whole bool) (spans []span) {
	if !strings.Contains(text, "@") {
		return nil
	}
	words := word.FindAllStringIndex(text, -1)
	if whole {
		words = [][]int{{0, len(text)}}
	}
	for _, w := range words {
		from, to := w[0], w[1]
		for _, next := range append(scheme.FindAllStringIndex(text[from:to], -1), []int{to - from, to - from}) {
			if s, found := userPassword(text[from : w[0]+next[0]]); found {
				spans = append(spans, span{from + s.start, from + s.end})
			}
			from = w[0] + next[1]
		}
	}
	return spans
}

// userPassword looks at an address that has no scheme. A pasted password is often not
// escaped, so it may hold any character.
func userPassword(addr string) (s span, found bool) {
	s.start = len(user.FindString(addr))
	if rest := addr[s.start:]; s.start == 0 || strings.HasPrefix(rest, " ") || port.MatchString(rest) {
		return s, false
	}
	for i := s.start; i < len(addr); i++ {
		if addr[i] != '@' {
			continue
		}
		if s.end, found = i, true; afterHost.MatchString(addr[i+1:]) {
			break
		}
	}
	return s, found
}

var (
	secretKey = regexp.MustCompile(`(?i)(?:password|passwd|pwd|secret|access_token|api_?key)[ \t]*=[ \t]*`)
	// quotedValue takes the quotes and escapes of libpq, ADO and ODBC.
	quotedValue = regexp.MustCompile(`^(?:'(?:\\.|''|[^'])*'|"(?:""|[^"])*"|\{(?:\}\}|[^}])*\})(?:$|\W)`)
	masked      = regexp.MustCompile(`^` + mask + `(?:$|\W)`)

	// What stands before a key shows how its list is separated.
	inQuery     = regexp.MustCompile(`[?&][\w.-]*$`)
	inSemicolon = regexp.MustCompile(`=[^;]*;\s*[\w ]*$`)
	inSpaced    = regexp.MustCompile(`=\S*\s+\w*$`)
	// endsAtSemicolon is for the first key of a list, where only what follows can show it.
	endsAtSemicolon = regexp.MustCompile(`^[^;=\n]*;(?:\s*$|\s*[\w ]+=|")`)

	// A value ends where the next parameter begins, so a stray separator is part of it.
	queryEnd     = regexp.MustCompile(`&[\w.-]+=`)
	semicolonEnd = regexp.MustCompile(`;\s*(?:$|[\w ]+=)`)
	spacedEnd    = regexp.MustCompile(`\s+\w+\s*=`)
	// In running text it ends with its word or its clause at the latest.
	wordEnd   = regexp.MustCompile(`[:;,]?\s`)
	clauseEnd = regexp.MustCompile(`[:;] |;"|\n`)
)

// lookBack is how much of the text before a key is searched for a separator.
const lookBack = 256

// parameterValues finds the value of each "password=value" in a URL's query, in libpq's
// list with spaces, or in ADO's and ODBC's with semicolons.
func parameterValues(text string, whole bool) (spans []span) {
	for done := 0; ; {
		key := secretKey.FindStringIndex(text[done:])
		if key == nil {
			return spans
		}
		at, start := done+key[0], done+key[1]
		done = start + valueLength(text[max(at-lookBack, 0):at], text[start:], whole)
		spans = append(spans, span{start, done})
	}
}

func valueLength(before, rest string, whole bool) int {
	if masked.MatchString(rest) {
		return len(mask)
	}
	if quoted := quotedValue.FindString(rest); quoted != "" {
		return strings.LastIndexAny(quoted, `'"}`) + 1
	}
	next, latest := spacedEnd, wordEnd
	switch {
	case inQuery.MatchString(before):
		next = queryEnd
	case inSemicolon.MatchString(before), !inSpaced.MatchString(before) && endsAtSemicolon.MatchString(rest):
		next, latest = semicolonEnd, clauseEnd
	}
	if !whole {
		rest = upTo(latest, rest)
	}
	return len(upTo(next, rest))
}

func upTo(end *regexp.Regexp, text string) string {
	if at := end.FindStringIndex(text); at != nil {
		return text[:at[0]]
	}
	return text
}
