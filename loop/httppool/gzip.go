package httppool

import (
	"bufio"
	"compress/gzip"
	"net/http"
	"sync"
)

func (c *call) wantsGzip() bool {
	lacks := func(name string) bool {
		values := c.req.Header[name]
		return len(values) == 0 || values[0] == ""
	}
	return !c.to.settings.DisableCompression && c.req.Method != http.MethodHead && lacks("Accept-Encoding") && lacks("Range")
}

// An inflater has a buffer of its own, or gzip would allocate one at each Reset.
type inflater struct {
	buffered bufio.Reader
	gzip     gzip.Reader
}

var spareInflaters = sync.Pool{New: func() any { return new(inflater) }}

// A gzipBody reads nothing until it is read, so that RoundTrip does not wait.
type gzipBody struct {
	*body
	inflater *inflater
	err      error
}

func decompress(resp *http.Response, compressed *body) {
	resp.Body, resp.ContentLength, resp.Uncompressed = &gzipBody{body: compressed}, -1, true
	resp.Header.Del("Content-Encoding")
	resp.Header.Del("Content-Length")
}

func (g *gzipBody) Read(p []byte) (n int, err error) {
	if g.isClosed() {
		return 0, http.ErrBodyReadAfterClose
	}
	if g.err != nil {
		return 0, g.err
	}
	if g.inflater == nil {
		g.inflater = spareInflaters.Get().(*inflater)
		g.inflater.buffered.Reset(g.body)
		g.err = g.inflater.gzip.Reset(&g.inflater.buffered)
	}
	if g.err == nil {
		n, g.err = g.inflater.gzip.Read(p)
	}
	if g.err != nil {
		g.inflater.buffered.Reset(nil)
		spareInflaters.Put(g.inflater)
		g.inflater = nil
	}
	return n, g.err
}
