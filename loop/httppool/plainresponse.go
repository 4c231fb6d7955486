package httppool

import (
	"bufio"
	"bytes"
	"io"
	"net/http"
	"net/textproto"
	"strconv"
	"strings"
)

// readResponse is [http.ReadResponse], with a short cut for the common form.
func readResponse(in *bufio.Reader, req *http.Request) (*http.Response, error) {
	if resp := readPlainResponse(in, req); resp != nil {
		return resp, nil
	}
	return http.ReadResponse(in, req)
}

// A plainResponse is a response and its body, allocated together.
type plainResponse struct {
	http.Response
	body sizedBody
}

// readPlainResponse returns what [http.ReadResponse] would for a final HTTP/1.1
// response whose header is all in the buffer, has no oddity, and gives the body's
// length exactly once. For any other it returns nil, and has read nothing.
func readPlainResponse(in *bufio.Reader, req *http.Request) *http.Response {
	arrived, _ := in.Peek(in.Buffered())
	end := bytes.Index(arrived, []byte("\r\n\r\n"))
	if end < 0 || req.Method == http.MethodHead || req.Method == http.MethodConnect {
		return nil
	}
	// All the response's strings are parts of this one.
	statusLine, fields, _ := strings.Cut(string(arrived[:end+len("\r\n")]), "\r\n")
	status, code := parsePlainStatus(statusLine)
	if code < http.StatusOK || code == http.StatusNoContent || code == http.StatusNotModified {
		return nil
	}
	header, length := parsePlainFields(fields)
	if length < 0 {
		return nil
	}
	_, _ = in.Discard(end + len("\r\n\r\n")) // cannot fail for buffered bytes
	resp := &plainResponse{body: sizedBody{in, length}, Response: http.Response{
		Status: status, StatusCode: code, Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1,
		Header: header, ContentLength: length, Body: http.NoBody, Request: req,
	}}
	if length > 0 {
		resp.Body = &resp.body
	}
	return &resp.Response
}

// parsePlainStatus returns a code of 0 unless line is like "HTTP/1.1 200 OK".
func parsePlainStatus(line string) (status string, code int) {
	status, current := strings.CutPrefix(line, "HTTP/1.1 ")
	digits, _, _ := strings.Cut(status, " ")
	if !current || len(digits) != 3 || !digitBytes.hasAll(digits) || !valueBytes.hasAll(status) {
		return "", 0
	}
	code, _ = strconv.Atoi(digits) // three digits always parse
	return status, code
}

// parsePlainFields takes lines that each end in CRLF. The length is -1 if there is
// none, or if the standard library has a rule of its own for any of the lines.
func parsePlainFields(lines string) (header http.Header, length int64) {
	count := strings.Count(lines, "\n")
	header, length = make(http.Header, count), -1
	values := make([]string, count)
	for i := 0; lines != ""; i++ {
		var line string
		line, lines, _ = strings.Cut(lines, "\r\n")
		name, value, found := strings.Cut(line, ":")
		if !found || !isToken(name) || !valueBytes.hasAll(value) {
			return nil, -1
		}
		name, value = textproto.CanonicalMIMEHeaderKey(name), textproto.TrimString(value)
		switch name {
		case "Transfer-Encoding", "Pragma":
			return nil, -1
		case "Connection":
			if !strings.EqualFold(value, "keep-alive") {
				return nil, -1
			}
		case "Content-Length":
			n, err := strconv.ParseUint(value, 10, 63)
			if err != nil || length >= 0 {
				return nil, -1
			}
			length = int64(n)
		}
		if earlier := header[name]; earlier != nil {
			header[name] = append(earlier, value)
		} else {
			values[i] = value
			header[name] = values[i : i+1 : i+1]
		}
	}
	return header, length
}

// A sizedBody returns io.EOF with its last byte, so that the lease ends then.
type sizedBody struct {
	in   *bufio.Reader
	left int64
}

func (b *sizedBody) Read(p []byte) (int, error) {
	if b.left == 0 {
		return 0, io.EOF
	}
	n, err := b.in.Read(p[:min(int64(len(p)), b.left)])
	if b.left -= int64(n); b.left == 0 {
		return n, io.EOF
	}
	if err == io.EOF {
		err = io.ErrUnexpectedEOF
	}
	return n, err
}

func (*sizedBody) Close() error { return nil }
