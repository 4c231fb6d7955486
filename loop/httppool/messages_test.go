package httppool_test

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"strconv"
	"strings"
	"testing"
	"testing/iotest"
)

func gzipped(text string) string {
	var b strings.Builder
	w := gzip.NewWriter(&b)
	io.WriteString(w, text)
	w.Close()
	return b.String()
}

func traced(req *http.Request, trace *httptrace.ClientTrace) *http.Request {
	return req.WithContext(httptrace.WithClientTrace(req.Context(), trace))
}

func TestMessagesAgree(t *testing.T) {
	t.Parallel()
	compare(t, messageScenarios, plain, secure, h2)
}

var messageScenarios = []scenario{
	{"keep-alive", "200 hello; 200 hello; 200 hello; connections 1", func(r *rig) {
		url := r.serve(hello)
		for range 3 {
			r.get(url)
		}
		r.noteConnections()
	}},
	{"response fields", "200 hello; true true true", func(r *rig) {
		req := r.request("GET", r.serve(hello), nil)
		resp, err := r.client.Transport.RoundTrip(req)
		r.must(err)
		r.drain(resp)
		verified := resp.TLS != nil && len(resp.TLS.VerifiedChains) > 0
		r.note("%v %v %v", resp.Request == req, verified == (r.protocol != plain), (resp.ProtoMajor == 2) == (r.protocol == h2))
	}},
	{"request fields arrive and stay unchanged", "200 other.test /a%20b?c=d [1 2] gzip; map[X-Many:[1 2]]", func(r *rig) {
		url := r.serve(func(w http.ResponseWriter, req *http.Request) {
			fmt.Fprintln(w, req.Host, req.RequestURI, req.Header["X-Many"], req.Header.Get("Accept-Encoding"))
		})
		req := r.request("GET", url+"/a%20b?c=d", nil, "X-Many", "1", "X-Many", "2")
		req.Host = "other.test"
		r.do(req)
		r.note("%v", req.Header)
	}},
	{"fields do not carry over", "200 secret; 200", func(r *rig) {
		url := r.serve(func(w http.ResponseWriter, req *http.Request) { io.WriteString(w, req.Header.Get("Cookie")) })
		r.get(url, "Cookie", "secret")
		r.get(url)
	}},
	{"empty bodies need no Close", "200 5; 204 0; 304 0; 200 0; connections 1", func(r *rig) {
		url := r.serve(func(w http.ResponseWriter, req *http.Request) {
			code, _ := strconv.Atoi(req.URL.Path[1:])
			if w.WriteHeader(code); req.Method == "HEAD" {
				hello(w, req)
			}
		})
		for _, step := range [][2]string{{"HEAD", "/200"}, {"GET", "/204"}, {"GET", "/304"}, {"GET", "/200"}} {
			resp := r.start(r.request(step[0], url+step[1], nil))
			r.note("%d %d", resp.StatusCode, resp.ContentLength)
		}
		r.noteConnections()
	}},
	{"uploads of known and unknown length", "200 sized; 200 unsized; 200", func(r *rig) {
		url, unsized := r.serve(echo), newSource(strings.NewReader("unsized"))
		r.do(r.request("POST", url, strings.NewReader("sized")))
		r.do(r.request("POST", url, unsized))
		r.await("the body is closed", unsized.closed)
		r.do(r.request("POST", url, nil))
	}},
	{"large bodies", "true", func(r *rig) {
		data := make([]byte, 1<<20+17)
		rand.NewChaCha8([32]byte{}).Read(data)
		back, err := io.ReadAll(r.start(r.request("PUT", r.serve(echo), bytes.NewReader(data))).Body)
		r.must(err)
		r.note("%v", sha256.Sum256(back) == sha256.Sum256(data))
	}},
	{"chunks stream both ways", "ping; pong; 200", func(r *rig) { converse(r, 0) }},
	{"a sized body streams", "ping; pong; 200", func(r *rig) { converse(r, 8) }},
	{"trailers both ways", "200 body; up and down", func(r *rig) {
		req := r.request("POST", r.serve(func(w http.ResponseWriter, req *http.Request) {
			w.Header().Set("Trailer", "Sum")
			echo(w, req)
			w.Header().Set("Sum", req.Trailer.Get("Sum")+" and down")
		}), nil)
		req.Trailer = http.Header{"Sum": nil}
		req.Body = io.NopCloser(io.MultiReader(strings.NewReader("body"), readerFunc(func([]byte) (int, error) {
			req.Trailer.Set("Sum", "up")
			return 0, io.EOF
		})))
		resp, err := r.do(req)
		r.must(err)
		r.note("%s", resp.Trailer.Get("Sum"))
	}},
	{"gzip is transparent", `200 text; true -1 ""; 200 text; true -1 ""; connections 1`, func(r *rig) {
		url := serveGzip(r, gzipped("text"))
		for range 2 {
			resp, err := r.get(url)
			r.must(err)
			r.note("%v %d %q", resp.Uncompressed, resp.ContentLength, resp.Header.Get("Content-Encoding")+resp.Header.Get("Content-Length"))
		}
		r.noteConnections()
	}},
	{"gzip that the caller asked for is kept", "true; true", func(r *rig) {
		url := serveGzip(r, gzipped("text"))
		for _, field := range [][]string{{"Accept-Encoding", "gzip"}, {"Range", "bytes=0-"}} {
			body, _ := io.ReadAll(r.start(r.request("GET", url, nil, field...)).Body)
			r.note("%v", string(body) == gzipped("text"))
		}
	}},
	{"bad gzip", "200; error; true", func(r *rig) {
		_, err := r.get(serveGzip(r, "this is not gzip"))
		r.note("%v", errors.Is(err, gzip.ErrHeader))
	}},
	{"early hints", "103 </a>; 200 hello", func(r *rig) {
		r.do(traced(r.request("GET", r.serve(hint), nil), &httptrace.ClientTrace{
			Got1xxResponse: func(code int, h textproto.MIMEHeader) error {
				r.note("%d %s", code, h.Get("Link"))
				return nil
			},
		}))
	}},
	{"a 1xx hook ends the request", "error; true", func(r *rig) {
		_, err := r.do(traced(r.request("GET", r.serve(hint), nil), &httptrace.ClientTrace{
			Got1xxResponse: func(int, textproto.MIMEHeader) error { return errOwn },
		}))
		r.note("%v", strings.Contains(fmt.Sprint(err), errOwn.Error()))
	}},
	{"100-continue", "continue; 200 body", func(r *rig) {
		req := r.request("PUT", r.serve(echo), strings.NewReader("body"), "Expect", "100-continue")
		r.do(traced(req, &httptrace.ClientTrace{Got100Continue: func() { r.note("continue") }}))
	}},
	{"the request asks to close", "200 hello; 200 hello; connections 2", func(r *rig) {
		url := r.serve(hello)
		req := r.request("GET", url, nil)
		req.Close = true
		r.do(req)
		r.get(url)
		r.noteConnections()
	}},
	{"an unread body stays behind", "firs; true; 200 second", func(r *rig) {
		url := r.serve(func(w http.ResponseWriter, req *http.Request) { io.WriteString(w, req.URL.RawQuery) })
		resp := r.start(r.request("GET", url+"?first"+strings.Repeat("-", 9000), nil))
		r.read(resp.Body, 4)
		resp.Body.Close()
		_, err := resp.Body.Read(make([]byte, 1))
		r.note("%v", err != nil && err != io.EOF)
		r.get(url + "?second")
	}},
	{"the request's body fails", "error; true", func(r *rig) {
		_, err := r.do(r.request("POST", r.serve(echo), io.MultiReader(strings.NewReader("part"), iotest.ErrReader(errOwn))))
		r.note("%v", errors.Is(err, errOwn))
	}},
	{"invalid requests", strings.Repeat("error; ", 10) + "connections 0", func(r *rig) {
		url := r.serve(hello)
		for _, spoil := range []func(*http.Request){
			func(req *http.Request) { req.Header["X"] = []string{"a\r\nInjected: b"} },
			func(req *http.Request) { req.Header["X"] = []string{"a\x00"} },
			func(req *http.Request) { req.Header["Two words"] = []string{"a"} },
			func(req *http.Request) { req.Header[""] = []string{"a"} },
			func(req *http.Request) { req.Trailer = http.Header{"X": {"a\n"}} },
			func(req *http.Request) { req.Method = "GET /" },
			func(req *http.Request) { req.URL.Scheme = "ftp" },
			func(req *http.Request) { req.URL.Host = "" },
			func(req *http.Request) { req.URL = nil },
			func(req *http.Request) { req.Header = nil },
		} {
			body := newSource(endless)
			req := r.request("POST", url, body)
			spoil(req)
			if _, err := r.client.Transport.RoundTrip(req); err != nil {
				r.note("error")
			}
			r.await("the body is closed", body.closed)
		}
		r.noteConnections()
	}},
	{"a control character in the URL", "true", func(r *rig) {
		req := r.request("GET", r.script(func(w *wire) {
			if r.protocol == h2 {
				w.frame(settingsFrame, 0, 0, "")
				w.nextRequest()
			} else {
				w.answerAll(ok("smuggled"))
			}
		}), nil)
		req.URL.RawQuery = "a\r\nb"
		_, err := r.client.Do(req)
		r.note("%v", err != nil)
	}},
}

var errOwn = errors.New("the caller's own error")

func hint(w http.ResponseWriter, req *http.Request) {
	w.Header().Set("Link", "</a>")
	w.WriteHeader(http.StatusEarlyHints)
	hello(w, req)
}

func serveGzip(r *rig, body string) string {
	return r.serve(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Encoding", "gzip")
		io.WriteString(w, body)
	})
}

// converse sends each word only after the last one has come back.
func converse(r *rig, length int64) {
	from, to := io.Pipe()
	req := r.request("POST", r.serve(func(w http.ResponseWriter, req *http.Request) {
		http.NewResponseController(w).EnableFullDuplex()
		for word := make([]byte, 4); ; flush(w, string(word)) {
			if _, err := io.ReadFull(req.Body, word); err != nil {
				return
			}
		}
	}), from)
	req.ContentLength = length
	go io.WriteString(to, "ping")
	resp := r.start(req)
	r.read(resp.Body, 4)
	io.WriteString(to, "pong")
	to.Close()
	r.read(resp.Body, 4)
	r.drain(resp)
}
