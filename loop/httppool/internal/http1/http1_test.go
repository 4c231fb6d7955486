package http1

import (
	"bufio"
	"bytes"
	"io"
	"net/http"
	"net/url"
	"reflect"
	"strings"
	"testing"
)

const nginxResponse = "HTTP/1.1 200 OK\r\nServer: nginx\r\nContent-Type: text/plain\r\nContent-Length: 5\r\n" +
	"Connection: keep-alive\r\nETag: \"1-5\"\r\nSet-Cookie: a\r\nSet-Cookie: b\r\n\r\nhello"

// A reading is all that a caller can learn from a response, and what follows it.
type reading struct {
	resp       http.Response
	empty      bool
	body, rest string
	err        error
}

func read(resp *http.Response, in *bufio.Reader) (r reading) {
	body, err := io.ReadAll(resp.Body)
	rest, _ := io.ReadAll(in)
	r = reading{*resp, resp.Body == http.NoBody, string(body), string(rest), err}
	r.resp.Body = nil
	return r
}

func buffer(text string) *bufio.Reader {
	in := bufio.NewReader(strings.NewReader(text))
	in.Peek(1)
	return in
}

// FuzzPlainResponse holds this package's two ways of finding where a response ends
// to the standard library's: readPlainResponse, and BodySize.
func FuzzPlainResponse(f *testing.F) {
	const start, sized = "HTTP/1.1 200 OK\r\n", "Content-Length: 2\r\n"
	for _, seed := range []string{
		nginxResponse, nginxResponse + "HTTP/1.1", nginxResponse[:len(nginxResponse)-1],
		"HTTP/1.1 404\r\ncontent-length:\t00 \r\nx:\r\n\r\n", "HTTP/1.1 304 Same\r\n" + sized + "\r\nab",
		"HTTP/1.1 103 Hints\r\n" + sized + "\r\nab", "HTTP/1.0 200 OK\r\n" + sized + "\r\nab", "HTTP/1.1 200 OK\n" + "A: b\r\n" + sized + "\r\nab",
		start + sized + sized + "\r\nab", start + sized + " 0\r\n\r\nab", start + "A: b\n\n" + sized + "\r\nab",
		start + "Content-Length : 2\r\n\r\nab", start + "Content-Length: +2\r\n\r\nab",
		start + sized + "Connection: close\r\n\r\nab", start + sized + "Pragma: no-cache\r\n\r\nab", start + sized + "Trailer: A\r\n\r\nab",
		start + sized + "Transfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\n\r\n",
		start + "Transfer-Encoding: chunked\r\n\r\n1;x\r\na\r\n0\r\nA: b\r\n c\r\n\r\nstray\r\n\r\n",
		start + "Transfer-Encoding: chunked\r\n\r\n0\r\nA: b\r\n \r\n\r\n",
	} {
		f.Add(seed, false)
		f.Add(seed, true)
	}
	f.Fuzz(func(t *testing.T, text string, head bool) {
		req := &http.Request{Method: map[bool]string{false: "GET", true: "HEAD"}[head]}
		standardIn, plainIn := buffer(text), buffer(text)
		standard, err := http.ReadResponse(standardIn, req)
		plain := readPlainResponse(plainIn, req)
		if plain == nil {
			if rest, _ := io.ReadAll(plainIn); string(rest) != text {
				t.Fatalf("a response that is not plain was read, up to %q", rest)
			}
		}
		if err != nil {
			if plain != nil {
				t.Fatal("taken for plain in spite of:", err)
			}
			return
		}
		arrived, _ := standardIn.Peek(standardIn.Buffered())
		size, whole := BodySize(standard, arrived)
		afterHeader := len(arrived)
		want := read(standard, standardIn)
		if whole && !want.empty && want.err == nil && len(text) <= standardIn.Size() && afterHeader-size != len(want.rest) {
			t.Errorf("the body was taken to be %d of %d bytes, but %q follows it", size, afterHeader, want.rest)
		}
		if plain != nil {
			if got := read(plain, plainIn); !reflect.DeepEqual(got, want) {
				t.Errorf("\n got %+v\nwant %+v", got, want)
			}
		}
	})
}

// FuzzPlainRequest holds AppendPlainRequest to the bytes of http.Request.Write.
func FuzzPlainRequest(f *testing.F) {
	const gzipped, closing, unknownLength, forceQuery, opaque, chunked = 1, 2, 4, 8, 16, 32
	f.Add("", "a.test", "", "", "", "", uint8(gzipped))
	f.Add("POST", "[::1]:80", "/a b/é", "q=1 2", "B: 1\nA: 2 \nA:\nUser-Agent: me\nHost: x\nContent-Length: 9", "body", uint8(forceQuery))
	f.Add("PUT", "Bücher.test", "*", "\r\n", "User-Agent:\nAccept-Encoding:\nhost: y", "", uint8(gzipped))
	f.Add("PATCH", "a.test", "/", "", "User-Agent:  \nAccept-Encoding:\nTrailer: A", "", uint8(gzipped))
	f.Add("GET", "[fe80::1%en0]", "/", "", "", "", uint8(0))
	f.Add("CONNECT", "a.test:1", "", "", "", "", uint8(0))
	for _, oddity := range []uint8{0, closing, unknownLength, opaque, chunked} {
		f.Add("DELETE", "a.test", "/", "", "Connection: keep-alive", "body", oddity)
	}
	f.Fuzz(func(t *testing.T, method, host, path, query, fields, body string, flags uint8) {
		build := func() *http.Request {
			req, _ := http.NewRequest("GET", "http://origin.test", strings.NewReader(body))
			req.Method, req.Host, req.Close = method, host, flags&closing != 0
			req.URL = &url.URL{Scheme: "http", Host: "origin.test", Path: path, RawQuery: query, ForceQuery: flags&forceQuery != 0}
			if flags&unknownLength != 0 {
				req.ContentLength = -1
			}
			if flags&opaque != 0 {
				req.URL.Opaque = path
			}
			if flags&chunked != 0 {
				req.TransferEncoding = []string{"chunked"}
			}
			for line := range strings.FieldsFuncSeq(fields, func(r rune) bool { return r == '\n' }) {
				name, value, _ := strings.Cut(line, ":")
				req.Header[name] = append(req.Header[name], value)
			}
			return req
		}
		req, standard := build(), build()
		if Validate(req) != nil {
			return
		}
		got, plain := AppendPlainRequest(nil, req, flags&gzipped != 0)
		if !plain {
			if rest, _ := io.ReadAll(req.Body); string(rest) != body {
				t.Fatal("the body of a request that is not plain was read")
			}
			return
		}
		if flags&gzipped != 0 {
			standard.Header["Accept-Encoding"] = AcceptGzip
		}
		var want bytes.Buffer
		if err := standard.Write(&want); err != nil || !bytes.Equal(got, want.Bytes()) {
			t.Errorf("\n got %q\nwant %q, %v", got, want.Bytes(), err)
		}
	})
}

func TestCommonMessagesArePlain(t *testing.T) {
	for method, body := range map[string]io.Reader{"GET": nil, "POST": strings.NewReader("{}"), "PUT": bytes.NewBufferString("{}")} {
		req, _ := http.NewRequest(method, "https://a.test:8443/path?q=1", body)
		req.Header.Set("Authorization", "Bearer token")
		if _, plain := AppendPlainRequest(nil, req, true); !plain {
			t.Errorf("a %s is not plain", method)
		}
		if readPlainResponse(buffer(nginxResponse), req) == nil {
			t.Errorf("the response to a %s is not plain", method)
		}
	}
}
