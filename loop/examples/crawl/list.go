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
)

var (
	lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")
	// A # that touches a URL starts its fragment, not a comment.
	comment = regexp.MustCompile(`(^|[\s\pZ\p{Cf}])#.*`)
)

// isBlank includes invisible characters, such as the byte-order mark.
func isBlank(r rune) bool { return unicode.IsSpace(r) || unicode.Is(unicode.Cf, r) }

// awaitList reads the list on another goroutine, because an interrupt does not
// end a read from a terminal or a pipe.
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
		return nil, err
	}
	defer file.Close()
	return readList(path, file)
}

// readList returns the URLs, or an error for the first line that is wrong.
func readList(name string, from io.Reader) (urls []string, err error) {
	data, err := io.ReadAll(io.LimitReader(from, maxListBytes+1))
	if err != nil {
		return nil, err
	}
	if len(data) > maxListBytes {
		return nil, fmt.Errorf("%s: larger than %d MiB; split the list", name, maxListBytes>>20)
	}
	number := 0
	for line := range strings.Lines(lineEnds.Replace(string(data))) {
		number++
		if strings.Contains(line, "#") {
			line = comment.ReplaceAllString(line, "")
		}
		if line = strings.TrimFunc(line, isBlank); line == "" {
			continue
		}
		if err := checkURL(line); err != nil {
			return nil, fmt.Errorf("%s:%d: %w", name, number, err)
		}
		if urls = append(urls, line); len(urls) > maxURLs {
			return nil, fmt.Errorf("%s:%d: more than %d URLs; split the list", name, number, maxURLs)
		}
	}
	if len(urls) == 0 {
		return nil, fmt.Errorf("%s: no URLs; write one on each line", name)
	}
	return urls, nil
}

// checkURL never repeats the line in its error, since it may hold a password.
func checkURL(line string) error {
	if len(line) > maxURLBytes {
		return fmt.Errorf("longer than %d bytes", maxURLBytes)
	}
	u, err := url.Parse(line)
	switch {
	case !utf8.ValidString(line):
		return errors.New("not UTF-8 text")
	case strings.ContainsFunc(line, unicode.IsSpace):
		return errors.New("a space inside; keep to one URL a line, and write a space as %20")
	case err != nil && strings.Contains(line, "@"): // the parser's error may quote the password
		return errors.New("the login or the address does not parse")
	case err != nil:
		return errors.Unwrap(err)
	case u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "":
		return errors.New("does not start with http:// or https:// and a host")
	}
	if port, err := strconv.ParseUint(u.Port(), 10, 16); u.Port() != "" && (err != nil || port == 0) {
		return errors.New("the port is not from 1 to 65535")
	}
	return nil
}
