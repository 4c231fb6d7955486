// Package http1 checks, writes and reads HTTP/1.1 messages. The common forms, called
// plain, take a short cut past net/http's general code, and fuzz tests hold the two
// to the same results.
package http1

import (
	"bytes"
	"cmp"
	"io"
	"net/http"
	"net/textproto"
	"slices"
	"strconv"
	"strings"

	"github.com/berth/berth/loop/httppool/internal/nethttp"
)

// maxPlainBody is small enough for a socket to take whether or not the server reads.
const maxPlainBody = 4 << 10

// defaultUserAgent is the one that [http.Request.Write] sends.
const defaultUserAgent = "Go-http-client/1.1"

// AppendPlainRequest appends the bytes that [http.Request.Write] would write for
// req, which has passed Validate. It is much cheaper, and knows only the common
// forms: for any other it reports false, and has not touched the body.
func AppendPlainRequest(b []byte, req *http.Request, gzipped bool) (_ []byte, plain bool) {
	method, host, u := cmp.Or(req.Method, http.MethodGet), cmp.Or(req.Host, req.URL.Host), req.URL
	body, plain := plainBody(req)
	if !plain || method == http.MethodConnect || req.Close || len(req.TransferEncoding) > 0 || len(req.Trailer) > 0 ||
		u.Opaque != "" || !hostBytes.hasAll(host) || !queryBytes.hasAll(u.RawQuery) {
		return b, false
	}

	b = appendAll(b, method, " ", cmp.Or(u.EscapedPath(), "/"))
	if u.ForceQuery || u.RawQuery != "" {
		b = appendAll(b, "?", u.RawQuery)
	}
	b = appendAll(b, " HTTP/1.1\r\nHost: ", host, "\r\n")
	if agents, set := req.Header["User-Agent"]; !set {
		b = appendField(b, "User-Agent", defaultUserAgent)
	} else if len(agents) > 0 && agents[0] != "" {
		b = appendField(b, "User-Agent", agents[0])
	}
	if body != nil || method == http.MethodPost || method == http.MethodPut || method == http.MethodPatch {
		b = append(strconv.AppendInt(append(b, "Content-Length: "...), req.ContentLength, 10), "\r\n"...)
	}
	b = append(appendFields(b, req.Header, gzipped), "\r\n"...)
	if body != nil {
		head, size := len(b), body.Len()
		b = slices.Grow(b, size)[:head+size]
		_, _ = body.Read(b[head:]) // it is in memory, and has that many bytes
	}
	return b, true
}

// appendFields appends the caller's fields in order of name.
func appendFields(b []byte, h http.Header, gzipped bool) []byte {
	names := make([]string, 0, 16)
	for name := range h {
		switch name {
		case "Host", "User-Agent", "Content-Length", "Transfer-Encoding", "Trailer":
			// These come from the request's own fields.
		default:
			names = append(names, name)
		}
	}
	if _, set := h["Accept-Encoding"]; gzipped && !set {
		names = append(names, "Accept-Encoding")
	}
	slices.Sort(names)
	for _, name := range names {
		values := h[name]
		if gzipped && name == "Accept-Encoding" {
			values = AcceptGzip
		}
		for _, value := range values {
			b = appendField(b, name, value)
		}
	}
	return b
}

func appendField(b []byte, name, value string) []byte {
	return appendAll(b, name, ": ", textproto.TrimString(value), "\r\n")
}

func appendAll(b []byte, parts ...string) []byte {
	for _, part := range parts {
		b = append(b, part...)
	}
	return b
}

type memoryReader interface {
	io.Reader
	Len() int
}

// AcceptGzip is the value of Accept-Encoding that asks for compression.
var AcceptGzip = []string{"gzip"}

// HasBody reports whether req has a body to send.
func HasBody(req *http.Request) bool { return req.Body != nil && req.Body != http.NoBody }

// plainBody returns req's body, or nil if it has none. plain is false for a body
// that could block or fail, or that must wait for the server's consent.
func plainBody(req *http.Request) (body memoryReader, plain bool) {
	if !HasBody(req) {
		return nil, req.ContentLength == 0
	}
	if req.ContentLength <= 0 || req.ContentLength > maxPlainBody || len(req.Header["Expect"]) > 0 {
		return nil, false
	}
	switch inner := nethttp.UnderNopCloser(req.Body).(type) {
	case *bytes.Reader, *bytes.Buffer, *strings.Reader:
		body = inner.(memoryReader)
		return body, int64(body.Len()) == req.ContentLength
	}
	return nil, false
}
