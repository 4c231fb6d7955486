package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
)

// maxValue bounds what a server can make the client allocate.
const maxValue = 1 << 20

var (
	errNoValue  = errors.New("no such key")
	errProtocol = errors.New("not a Redis reply that this client reads")
)

// A serverError is an error reply. The connection is still good after one.
type serverError string

func (e serverError) Error() string { return fmt.Sprintf("the server says %q", string(e)) }

// A session speaks as much of the Redis protocol, RESP, as string commands need.
type session struct {
	r *bufio.Reader
	w *bufio.Writer
}

func newSession(conn io.ReadWriter) *session {
	return &session{bufio.NewReader(conn), bufio.NewWriter(conn)}
}

func (s *session) call(words ...string) (string, error) {
	fmt.Fprintf(s.w, "*%d\r\n", len(words))
	for _, word := range words {
		fmt.Fprintf(s.w, "$%d\r\n%s\r\n", len(word), word)
	}
	if err := s.w.Flush(); err != nil {
		return "", err
	}
	return s.readReply()
}

func (s *session) readReply() (string, error) {
	line, err := s.r.ReadSlice('\n')
	if err != nil && err != bufio.ErrBufferFull {
		return "", err
	}
	if text, whole := strings.CutSuffix(string(line[1:]), "\r\n"); whole {
		switch line[0] {
		case '+', ':':
			return text, nil
		case '-':
			return "", serverError(text)
		case '$':
			return s.readValue(text)
		}
	}
	return "", fmt.Errorf("%w: %.40q", errProtocol, line)
}

func (s *session) readValue(length string) (string, error) {
	if length == "-1" {
		return "", errNoValue
	}
	n, err := strconv.Atoi(length)
	if err != nil || n < 0 || n > maxValue {
		return "", fmt.Errorf("%w: a value of length %.40q; the limit is %d", errProtocol, length, maxValue)
	}
	data := make([]byte, n+2)
	if _, err := io.ReadFull(s.r, data); err != nil {
		return "", err
	}
	value, whole := strings.CutSuffix(string(data), "\r\n")
	if !whole {
		return "", fmt.Errorf("%w: a value longer than its stated %d bytes", errProtocol, n)
	}
	return value, nil
}
