package http1

import (
	"bufio"
	"bytes"
	"io"
	"net/http"
	"net/http/httputil"
	"net/textproto"
	"strconv"
	"strings"
)

// ReadResponse is [http.ReadResponse], with a short cut for the common form.
func ReadResponse(in *bufio.Reader, req *http.Request) (*http.Response, error) {
	if resp := readPlainResponse(in, req); resp != nil {
		return resp, nil
	}
	return http.ReadResponse(in, req)
}

// A plainResponse is a response and its body, allocated together. The header's values
// are not, or a header that is kept would keep the request, the body and its lease.
type plainResponse struct {
	http.Response
	body sizedBody
}

// readPlainResponse returns what [http.ReadResponse] would for a final HTTP/1.1
// response whose header is all in the buffer, has no oddity, and gives the body's
// length exactly once. For any other it returns nil, and has read nothing.
func readPlainResponse(in *bufio.Reader, req *http.Request) *http.Response {
	arrived, _ := in.Peek(in.Buffered())
	end := headerEnd(arrived)
	if end < 0 || req.Method == http.MethodHead || req.Method == http.MethodConnect {
		return nil
	}
	// All the response's strings are parts of this one.
	statusLine, fields, ended := cutLine(string(arrived[:end]))
	status, code := parsePlainStatus(statusLine)
	if !ended || code < http.StatusOK || code == http.StatusNoContent || code == http.StatusNotModified {
		return nil
	}
	resp := &plainResponse{Response: http.Response{
		Status: status, StatusCode: code, Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1, Body: http.NoBody, Request: req,
	}}
	if resp.Header, resp.ContentLength = parsePlainFields(fields); resp.ContentLength < 0 {
		return nil
	}
	_, _ = in.Discard(end + len("\r\n")) // cannot fail for buffered bytes
	if resp.ContentLength > 0 {
		resp.body, resp.Body = sizedBody{in, resp.ContentLength}, &resp.body
	}
	return &resp.Response
}

// headerEnd returns where the first line that is only a CRLF begins, or -1.
func headerEnd(arrived []byte) int {
	for end := 0; ; {
		n := bytes.IndexByte(arrived[end:], '\n')
		if end += n + 1; n < 0 {
			return -1
		} else if bytes.HasPrefix(arrived[end:], []byte("\r\n")) {
			return end
		}
	}
}

// cutLine takes the first of lines that each end in LF. ended says that it ends in CRLF.
func cutLine(lines string) (line, rest string, ended bool) {
	n := strings.IndexByte(lines, '\n')
	line, ended = strings.CutSuffix(lines[:n], "\r")
	return line, lines[n+1:], ended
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

// parsePlainFields takes lines that each end in LF. The length is -1 if there is
// none, or if the standard library has a rule of its own for any of the lines.
func parsePlainFields(lines string) (header http.Header, length int64) {
	count := strings.Count(lines, "\n")
	header, length = make(http.Header, count), -1
	values := make([]string, count)
	// seen has a bit for each name so far, which saves looking most of them up.
	var seen uint64
	for i := range count {
		line, rest, ended := cutLine(lines)
		name, value := cutName(line)
		if lines = rest; !ended || name == "" || !valueBytes.hasAll(value) {
			return nil, -1
		}
		value = textproto.TrimString(value)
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
		bit := uint64(1) << ((len(name) + int(name[0])) % 64)
		if seen&bit != 0 && header[name] != nil {
			header[name] = append(header[name], value)
		} else {
			values[i] = value
			header[name] = values[i : i+1 : i+1]
		}
		seen |= bit
	}
	return header, length
}

// cutName splits a field at its colon. name is canonical, or empty if it is no token.
func cutName(line string) (name, value string) {
	canonical, wrongCase := true, byte('a')
	for i := range len(line) {
		switch c := line[i]; {
		case c == ':' && canonical:
			return line[:i], line[i+1:]
		case c == ':':
			return textproto.CanonicalMIMEHeaderKey(line[:i]), line[i+1:]
		case !tokenBytes[c]:
			return "", ""
		case c == '-':
			wrongCase = 'a'
		default:
			canonical, wrongCase = canonical && c-wrongCase >= 26, 'A'
		}
	}
	return "", ""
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

// BodySize returns how many bytes of arrived are resp's body, if all of it is there.
func BodySize(resp *http.Response, arrived []byte) (size int, whole bool) {
	if len(resp.TransferEncoding) == 0 {
		return int(resp.ContentLength), resp.ContentLength >= 0 && resp.ContentLength <= int64(len(arrived))
	}
	if !bytes.HasSuffix(arrived, []byte("\r\n\r\n")) {
		return 0, false
	}
	source := bytes.NewReader(arrived)
	chunks := bufio.NewReaderSize(source, min(len(arrived), 4096))
	if _, err := io.Copy(io.Discard, httputil.NewChunkedReader(chunks)); err != nil {
		return 0, false
	}
	// Trailer fields follow the last chunk, up to an empty line.
	size = len(arrived) - source.Len() - chunks.Buffered()
	for line := range bytes.Lines(arrived[size:]) {
		if size += len(line); len(bytes.TrimSpace(line)) == 0 {
			return size, string(line) == "\r\n"
		}
	}
	return 0, false
}
