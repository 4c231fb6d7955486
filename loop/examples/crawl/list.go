package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"regexp"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	maxListBytes = 64 << 20
	maxURLs      = 1_000_000
	maxURLBytes  = 16 << 10
	maxProblems  = 10
)

// password errs on the side of hiding, since a wrong line cannot be parsed.
var password = regexp.MustCompile(`^((?:.*?://)?[^/:@]*:)(?:[^/].*)?@`)

func hidePassword(line string) string {
	return password.ReplaceAllString(line[:min(len(line), maxURLBytes)], "${1}xxxxx@")
}

// awaitList gives up at an interrupt, which a read from a terminal or a pipe ignores.
func awaitList(ctx context.Context, path string, stdin io.Reader) ([]string, error) {
	var urls []string
	loaded := make(chan error, 1)
	go func() {
		var err error
		urls, err = loadList(path, stdin)
		loaded <- err
	}()
	select {
	case err := <-loaded:
		return urls, err
	case <-ctx.Done():
		return nil, errors.New("interrupted before the end of the list")
	}
}

func loadList(path string, stdin io.Reader) ([]string, error) {
	if path == "-" {
		return readList("standard input", stdin)
	}
	file, err := os.Open(path)
	if err != nil {
		if strings.Contains(path, "://") {
			return nil, errors.New("the argument is a URL, not a file; put it in a file, or pipe it to `crawl -`")
		}
		return nil, err
	}
	defer file.Close()
	return readList(path, file)
}

// readList returns the URLs, or the first lines that are wrong. Nothing is
// fetched from a list with a mistake in it.
func readList(name string, from io.Reader) (urls []string, err error) {
	data, err := io.ReadAll(io.LimitReader(from, maxListBytes+1))
	if err != nil {
		return nil, err
	}
	if len(data) > maxListBytes {
		return nil, fmt.Errorf("%s: larger than %d MiB; split the list", name, maxListBytes>>20)
	}
	text := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(data))
	if strings.Contains(text, "\x00") {
		return nil, fmt.Errorf("%s: holds NUL bytes, so it is UTF-16 or not text; save it as UTF-8 text", name)
	}
	var problems []error
	number := 0
	for line := range strings.Lines(text) {
		number++
		if line = strip(line); line == "" {
			continue
		}
		if problem := checkURL(line); problem != "" {
			if len(problems) == maxProblems {
				problems = append(problems, fmt.Errorf("%s:%d: more problems from here on", name, number))
				break
			}
			problems = append(problems, fmt.Errorf("%s:%d: %.80q: %s", name, number, hidePassword(line), problem))
		} else if urls = append(urls, line); len(urls) > maxURLs {
			return nil, fmt.Errorf("%s:%d: more than %d URLs; split the list", name, number, maxURLs)
		}
	}
	if len(problems) == 0 && len(urls) == 0 {
		return nil, fmt.Errorf("%s: no URLs; write one on each line", name)
	}
	return urls, errors.Join(problems...)
}

// isBlank includes the byte-order mark, which joined files have in the middle too.
func isBlank(r rune) bool { return unicode.IsSpace(r) || r == '\uFEFF' || r == '\u200B' }

// strip drops blanks and a comment. A # that touches the URL starts its fragment.
func strip(line string) string {
	afterBlank := true
	for i, r := range line {
		if r == '#' && afterBlank {
			line = line[:i]
			break
		}
		afterBlank = isBlank(r)
	}
	return strings.TrimFunc(line, isBlank)
}

// checkURL returns the cause and the fix, or "" for a good URL.
func checkURL(line string) string {
	scheme, rest, hasScheme := strings.Cut(strings.ToLower(line), "://")
	first, _ := utf8.DecodeRuneInString(line)
	switch {
	case len(line) > maxURLBytes:
		return fmt.Sprintf("longer than %d bytes; put each URL on its own line", maxURLBytes)
	case !utf8.ValidString(line):
		return "not UTF-8; save the list as UTF-8"
	case strings.ContainsRune(`"'<“‘`, first):
		return "quoted; remove the quotes or brackets"
	case first == ';' || strings.HasPrefix(line, "//"):
		return "not a URL; start a URL with http:// or https://, and a comment with #"
	case containsAny(rest, ",http://", ",https://", ";http://", ";https://") && !strings.Contains(rest, "?"):
		return "several URLs; put each on its own line, or write the separator as %2C or %3B"
	case strings.ContainsFunc(line, isBlank):
		return "a space inside; keep to one URL a line, write a space as %20, and start a comment with #"
	case strings.HasSuffix(line, ",") || strings.HasSuffix(line, ";"):
		return "ends in a separator; remove it, or write it as %2C or %3B"
	case scheme == "http" || scheme == "https":
		return checkAddress(line)
	case hasScheme && !strings.ContainsAny(scheme, "/?."):
		return fmt.Sprintf("the scheme is %.20q; use http:// or https://", scheme)
	case containsAny(scheme[:min(len(scheme), len("https:"))], "http:", "https:", "http/", "https/"):
		return "a mistyped scheme; write http:// or https://, with a colon and two slashes"
	}
	return "no scheme; put http:// or https:// in front, or # if this is a heading"
}

func checkAddress(line string) string {
	u, err := url.Parse(line)
	if _, bad := errors.AsType[url.EscapeError](err); bad {
		return "a % that starts no valid escape; write it as %25"
	}
	if err != nil && hidePassword(line) != line {
		// The parser's error may quote the password.
		return "a login or an address that does not parse; write http://user:password@host:port/path, with / ? # in the login as %2F %3F %23"
	}
	if err != nil {
		return printable(errors.Unwrap(err).Error()) + "; write http://host:port/path, with an IPv6 host in brackets"
	}
	if u.Hostname() == "" {
		return "no host; write it straight after the two slashes"
	}
	if port, err := strconv.ParseUint(u.Port(), 10, 16); u.Port() != "" && (err != nil || port == 0) {
		return "the port is out of range; use 1 to 65535"
	}
	if strings.ContainsAny(u.Host, ",;") {
		return "a comma or semicolon in the host; use dots, and keep only the URL on the line"
	}
	return ""
}

func containsAny(s string, parts ...string) bool {
	for _, part := range parts {
		if strings.Contains(s, part) {
			return true
		}
	}
	return false
}
