package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode"

	"github.com/berth/berth/loop"
)

const maxTargetsFile = 8 << 20

func readTargets(path string) ([]string, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxTargetsFile+1))
	if err != nil {
		return nil, err
	}
	return parseTargets(path, string(text))
}

// parseTargets returns each address once, in the file's order.
func parseTargets(path, text string) (targets []string, err error) {
	switch {
	case len(text) > maxTargetsFile:
		return nil, fmt.Errorf("%s: the file is over the limit of %d MiB; split it", path, maxTargetsFile>>20)
	case strings.Contains(text, "\x00"):
		return nil, fmt.Errorf("%s: the file holds NUL bytes, so it is UTF-16 or not text; save it as UTF-8", path)
	}
	check, err := addressChecker()
	if err != nil {
		return nil, err
	}
	seen := map[string]bool{}
	lineEnds := strings.NewReplacer("\r\n", "\n", "\r", "\n")
	for i, line := range strings.Split(lineEnds.Replace(text), "\n") {
		line, _, _ = strings.Cut(line, "#")
		addr := strings.TrimFunc(line, isBlank)
		if addr == "" || seen[addr] {
			continue
		}
		if err := check(addr); err != nil {
			return nil, fmt.Errorf("%s:%d: %w", path, i+1, err)
		}
		seen[addr], targets = true, append(targets, addr)
	}
	if len(targets) == 0 {
		return nil, fmt.Errorf("%s: the file lists no targets; write one host:port to a line", path)
	}
	return targets, nil
}

// isBlank includes what joining files and pasting from a web page leave behind.
func isBlank(r rune) bool { return unicode.IsSpace(r) || r == '\uFEFF' || r == '\u200B' }

// addressChecker lets the pool judge addresses, so that the two cannot disagree.
// SetPeer checks its input before it finds that its context has ended.
func addressChecker() (func(addr string) error, error) {
	cfg := loop.DefaultConfig()
	cfg.MaxConnections = 1
	idle, err := loop.New(cfg)
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	return func(addr string) error {
		switch {
		case strings.HasPrefix(addr, "//"), addr[0] == ';':
			return errors.New(`the line looks like a comment; start a comment with "#"`)
		case addr[0] == '/', addr[0] == '@':
			return errors.New("the line looks like a socket path; write host:port")
		case addr[0] == '"', addr[0] == '\'':
			return errors.New("the line starts with a quote; write host:port without quotes")
		}
		err := idle.SetPeer(ended, "target", loop.PeerConfig{Addrs: []string{addr}})
		if errors.Is(err, context.Canceled) {
			return nil
		}
		// The outer layers name the peer and the field, which are not the user's.
		for inner := errors.Unwrap(err); inner != nil && !strings.HasPrefix(err.Error(), "address "); inner = errors.Unwrap(err) {
			err = inner
		}
		return err
	}, err
}
