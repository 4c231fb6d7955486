package httppool

import (
	"context"
	"math"
	"net/http"
	"net/textproto"
	"strings"
	"time"

	"github.com/berth/berth/loop"
)

var acceptGzip = []string{"gzip"}

// An exchange is one HTTP/1.1 request and its response, on one lease. All of it
// runs on the caller's goroutine, except the upload of a body.
type exchange struct {
	call
	lease   *loop.Conn
	session *session
	in      *receiver
	// upload is nil for a request without a body.
	upload *upload
	// keepAlive says that, so far, nothing speaks against reusing the connection.
	keepAlive    bool
	stopWatching func() bool
	body         body
}

func (c *call) sendHTTP1(lease *loop.Conn, s *session, to *route) (*http.Response, outcome, error) {
	x := &exchange{call: *c, lease: lease, session: s}
	out := newSender(lease, c.req)
	if to.forwarded {
		to.authorize(out.header)
	}
	gzipped := wantsGzip(c.req)
	if gzipped {
		out.header["Accept-Encoding"] = acceptGzip
	}
	if hasBody(c.req) {
		x.upload = newUpload(c.req, c.trace)
	}
	x.stopWatching = c.onCancel(x.interrupt)

	var request sent
	if x.upload != nil {
		go x.upload.run(out, to.forwarded)
	} else if request = out.send(to.forwarded, false); request.err != nil && !request.broken {
		x.abandon()
		return nil, failed, request.err
	}

	// Even after a failed write there may be an answer that says why.
	x.in = newReceiver(lease)
	if _, err := x.in.buffered.Peek(1); err != nil {
		became, err := x.unanswered(request, err)
		return nil, became, err
	}
	resp, err := x.readHeader()
	// Closing TLS warns the server first, so an interruption can draw an answer.
	if err = x.explain(err); err != nil {
		x.abandon()
		return nil, failed, err
	}
	x.keepAlive = request.err == nil && keepsAlive(c.req, resp)
	x.attachBody(resp, gzipped)
	return resp, failed, nil
}

func wantsGzip(req *http.Request) bool {
	return req.Method != http.MethodHead && req.Header.Get("Accept-Encoding") == "" && req.Header.Get("Range") == ""
}

func keepsAlive(req *http.Request, resp *http.Response) bool {
	tunnel := req.Method == http.MethodConnect && resp.StatusCode/100 == 2
	closing := resp.Close || req.Close || lists(req.Header, "Connection", "close")
	return resp.StatusCode >= http.StatusOK && !closing && !tunnel
}

// unanswered ends an exchange in which no byte of a response came.
func (x *exchange) unanswered(request sent, readErr error) (outcome, error) {
	err := x.explain(readErr)
	x.abandon()
	x.in.recycle()
	if err != readErr {
		return failed, err
	}
	if x.upload != nil {
		if x.req.GetBody == nil {
			return failed, err
		}
		// A fresh body may share its source with the old one.
		select {
		case <-x.upload.done:
			request = x.upload.sent
		case <-x.ctx.Done():
			return failed, context.Cause(x.ctx)
		}
	}
	if !request.began {
		return refused, err
	}
	return lost, err
}

// readHeader returns the final response, having passed any 1xx before it.
func (x *exchange) readHeader() (*http.Response, error) {
	if x.trace.GotFirstResponseByte != nil {
		x.trace.GotFirstResponseByte()
	}
	for {
		resp, err := http.ReadResponse(x.in.buffered, x.req)
		if err != nil {
			if x.in.allowance <= 0 {
				err = errHeaderTooBig
			}
			return nil, err
		}
		code := resp.StatusCode
		if code/100 != 1 || code == http.StatusSwitchingProtocols {
			// A server that keeps the connection is still owed the body.
			x.upload.decide(!resp.Close && !x.req.Close)
			x.in.allowance = math.MaxInt64
			return resp, nil
		}
		if code == http.StatusContinue {
			x.upload.continued()
		}
		if x.trace.Got1xxResponse != nil {
			if err := x.trace.Got1xxResponse(code, textproto.MIMEHeader(resp.Header)); err != nil {
				return nil, err
			}
			// The hook can end an endless series itself.
			x.in.allowance = maxHeaderBytes
		}
	}
}

func (x *exchange) attachBody(resp *http.Response, gzipped bool) {
	switch {
	case resp.StatusCode == http.StatusSwitchingProtocols && isUpgrade(resp.Header):
		x.stopWatching()
		x.end()
		resp.Body = newUpgraded(x.in)
	case resp.Body == http.NoBody:
		x.finish()
	default:
		x.body.exchange, x.body.source = x, resp.Body
		x.body.untilHangUp = resp.ContentLength < 0 && len(resp.TransferEncoding) == 0
		resp.Body = &x.body
		if gzipped && strings.EqualFold(resp.Header.Get("Content-Encoding"), "gzip") {
			decompress(resp, &x.body)
		}
	}
}

// finish ends the exchange after the last byte of the response.
func (x *exchange) finish() {
	reusable := x.keepAlive && x.in.buffered.Buffered() == 0 && x.upload.completes()
	x.in.recycle()
	if x.stopWatching() && reusable {
		x.session.idleSince = time.Now()
		x.lease.Release()
		if x.trace.PutIdleConn != nil {
			x.trace.PutIdleConn(nil)
		}
	} else {
		x.interrupt()
	}
	x.end()
}

// abandon ends the exchange early. The receiver may still be in use.
func (x *exchange) abandon() {
	x.stopWatching()
	x.interrupt()
}

// interrupt makes all I/O fail. Any goroutine may call it, at any time.
func (x *exchange) interrupt() {
	x.lease.Close()
	x.upload.stop()
}

// explain returns why the exchange was interrupted, or else err.
func (x *exchange) explain(err error) error {
	if x.ctx.Err() != nil {
		return context.Cause(x.ctx)
	}
	if fault := x.upload.fault(); fault != nil {
		return fault
	}
	return err
}
