package main

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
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
	if len(text) > maxTargetsFile {
		return nil, fmt.Errorf("%s: the file is over the limit of %d MiB; split it", path, maxTargetsFile>>20)
	}
	seen := map[string]bool{}
	lineEnds := strings.NewReplacer("\r\n", "\n", "\r", "\n")
	for i, line := range strings.Split(lineEnds.Replace(text), "\n") {
		line, _, _ = strings.Cut(line, "#")
		addr := strings.TrimFunc(line, isBlank)
		if addr == "" || seen[addr] {
			continue
		}
		if err := checkTarget(addr); err != nil {
			return nil, fmt.Errorf("%s:%d: %w", path, i+1, err)
		}
		seen[addr], targets = true, append(targets, addr)
	}
	if len(targets) == 0 {
		return nil, fmt.Errorf("%s: the file lists no targets; write one host:port to a line", path)
	}
	return targets, nil
}

// isBlank includes invisible characters, such as the byte-order mark.
func isBlank(r rune) bool { return unicode.IsSpace(r) || unicode.Is(unicode.Cf, r) }

// checkTarget leaves the host for the pool to judge. One that it refuses is
// reported as unreachable, with the pool's reason.
func checkTarget(addr string) error {
	if !utf8.ValidString(addr) {
		return errors.New("the line is not UTF-8 text")
	}
	host, port, err := net.SplitHostPort(addr)
	if malformed, ok := errors.AsType[*net.AddrError](err); ok {
		return fmt.Errorf("%s; write one host:port to a line", malformed.Err)
	}
	if host == "" {
		return errors.New("the host is missing; write host:port")
	}
	if number, err := strconv.ParseUint(port, 10, 16); err != nil || number == 0 {
		return errors.New("the port is not a number from 1 to 65535; write host:port")
	}
	return nil
}
