package httppool

import (
	"context"
	"fmt"
	"math"
	"net/http"
	"net/textproto"
	"runtime"
	"strings"
	"sync/atomic"
	"time"

	"github.com/berth/berth/loop"
	"github.com/berth/berth/loop/httppool/internal/http1"
)

// An exchange is one HTTP/1.1 request and its response, on one lease. All of it
// runs on the caller's goroutine, except the upload of a body.
type exchange struct {
	call
	lease   *loop.Conn
	session *session
	// upload is nil for a request without a body.
	upload *upload
	clock  *headerClock
	// keepAlive says that, so far, nothing speaks against reusing the connection.
	keepAlive bool
	watch     cancelWatch
	began     time.Duration
	// waitOver is set when the header has been read, or the wait for it is given up.
	waitOver atomic.Bool
}

// lastWordWait is how long an answer is awaited after a failed write. A server
// that refuses a request may have said why before it hung up.
const lastWordWait = 250 * time.Millisecond

func (c *call) sendHTTP1(lease *loop.Conn, s *session) (resp *http.Response, _ outcome, err error) {
	x, settings := &exchange{call: *c, lease: lease, session: s, began: time.Since(origin)}, c.to.settings
	gzipped := c.wantsGzip()
	plain := c.encodePlain(gzipped)
	if plain.room == nil && http1.HasBody(c.req) {
		x.upload = newUpload(c.req, c.trace, settings.ExpectContinueTimeout)
		defer func() {
			if err != nil {
				x.upload.awaitRelease()
			}
		}()
	}
	if settings.ResponseHeaderTimeout > 0 {
		x.clock = newHeaderClock(settings.ResponseHeaderTimeout, x.interrupt)
		defer x.clock.stop()
	}
	x.startWatching()

	var request sent
	if plain.room != nil {
		request = plain.send(lease)
		x.clock.start()
	} else {
		request = x.writeRequest(gzipped)
	}
	if request.err != nil && !request.broken {
		x.abandon()
		return nil, failed, request.err
	}

	if request.broken {
		x.limitWait()
	}
	in := newReceiver(lease, s, settings.MaxResponseHeaderBytes)
	if _, err := in.buffered.Peek(1); err != nil {
		in.recycle()
		became, err := x.unanswered(request, err)
		return nil, became, err
	}
	resp, err = x.readHeader(in)
	x.clock.stop()
	if x.waitOver.Swap(true) {
		err = x.writeError(request)
	}
	// A cancellation closes TLS with an alert, which the server may answer. Report the
	// cancellation, not that answer.
	if err = x.explain(err); err != nil {
		x.abandon()
		return nil, failed, err
	}
	x.keepAlive = request.err == nil && c.to.reusesConnections() && keepsAlive(c.req, resp) && c.to.heedKeepAlive(lease, s, resp.Header)
	x.attachBody(resp, in, gzipped)
	return resp, failed, nil
}

// writeRequest returns at once if there is a body, which is uploaded meanwhile.
func (x *exchange) writeRequest(gzipped bool) sent {
	out := newSender(x.lease, x.req)
	if x.to.forwarded {
		x.to.authorize(out.header)
	}
	if gzipped {
		out.header["Accept-Encoding"] = http1.AcceptGzip
	}
	if x.to.settings.DisableKeepAlives && !http1.IsUpgrade(x.req.Header) {
		out.req.Close = true
	}
	if x.upload != nil {
		out.direct = x.session.direct
		go func() {
			if x.upload.run(out, x.to.forwarded, x.clock); x.upload.sent.broken {
				x.limitWait()
			}
		}()
		return sent{}
	}
	defer x.clock.start()
	return out.send(x.to.forwarded, false)
}

// limitWait bounds the wait for a response after a failed write. Reads may still work,
// as after a write deadline, and then both ends would wait for ever.
func (x *exchange) limitWait() {
	time.AfterFunc(lastWordWait, func() {
		if !x.waitOver.Swap(true) {
			x.lease.Close()
		}
	})
}

// writeError returns the error that limitWait followed.
func (x *exchange) writeError(request sent) error {
	if x.upload != nil {
		return x.upload.sent.err
	}
	return request.err
}

func keepsAlive(req *http.Request, resp *http.Response) bool {
	// Even after a refused CONNECT, bytes that were meant for the tunnel may be on their way.
	tunnel := req.Method == http.MethodConnect
	closing := resp.Close || req.Close || http1.Lists(req.Header, "Connection", "close")
	// A 421 says that the connection leads to the wrong server, and a new one may not.
	return resp.StatusCode >= http.StatusOK && resp.StatusCode != http.StatusMisdirectedRequest && !closing && !tunnel
}

// unanswered ends an exchange in which no byte of a response came.
func (x *exchange) unanswered(request sent, readErr error) (outcome, error) {
	err := x.explain(nil)
	if x.upload.isRunning() {
		err = explainDeadline(err, errUploadDeadline)
	}
	gaveUp := x.waitOver.Swap(true)
	x.abandon()
	if err != nil {
		return failed, err
	}
	if err = readErr; gaveUp {
		err = x.writeError(request)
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
func (x *exchange) readHeader(in *receiver) (*http.Response, error) {
	if x.trace.GotFirstResponseByte != nil {
		x.trace.GotFirstResponseByte()
	}
	for {
		resp, err := http1.ReadResponse(in.buffered, x.req)
		if err != nil {
			if in.allowance <= 0 {
				err = x.to.headerTooBig()
			}
			return nil, err
		}
		code := resp.StatusCode
		if code/100 != 1 || code == http.StatusSwitchingProtocols {
			// If the connection is to be kept, the server still expects the request's body.
			x.upload.decide(!resp.Close && !x.req.Close)
			in.allowance = math.MaxInt64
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
			in.allowance = x.to.settings.MaxResponseHeaderBytes
		}
	}
}

func (c *connector) headerTooBig() error {
	return fmt.Errorf("httppool: server response headers exceeded %d bytes; aborted", c.settings.MaxResponseHeaderBytes)
}

func (x *exchange) attachBody(resp *http.Response, in *receiver, gzipped bool) {
	switch {
	case resp.StatusCode == http.StatusSwitchingProtocols && http1.IsUpgrade(resp.Header):
		x.watch.stop()
		x.end()
		resp.Body = newUpgraded(in)
	case resp.Body == http.NoBody:
		x.finish(in.unread() == 0)
		in.recycle()
	default:
		b := x.newBody(resp, in)
		resp.Body = b
		if encoding := resp.Header["Content-Encoding"]; gzipped && len(encoding) > 0 && strings.EqualFold(encoding[0], "gzip") {
			decompress(resp, b)
		}
	}
}

// newBody ends the exchange if all of the body has arrived. Otherwise the body does so later.
func (x *exchange) newBody(resp *http.Response, in *receiver) *body {
	b := &body{in: in, source: resp.Body, endsAtHangUp: endsAtHangUp(resp)}
	if size, whole := in.holdsBody(resp); whole && x.upload.completes() && (!b.endsAtHangUp || x.explain(nil) == nil) {
		x.finish(in.unread() == size)
		return b
	}
	x.endDelay()
	b.exchange = x
	b.reclaim = runtime.AddCleanup(b, func(x *exchange) { go x.reclaim() }, x)
	return b
}

// finish ends the exchange after the last byte of the response. clean says that
// no byte came after that one.
func (x *exchange) finish(clean bool) {
	reusable := x.keepAlive && clean && x.upload.completes()
	if x.watch.stop() && reusable {
		s := x.session
		s.idleSince = time.Since(origin)
		s.quick = s.idleSince-x.began < quickExchange
		x.lease.Release()
		if x.trace.PutIdleConn != nil {
			x.trace.PutIdleConn(nil)
		}
	} else {
		x.interrupt()
	}
	x.end()
}

// reclaim ends an exchange whose body was dropped without being closed.
func (x *exchange) reclaim() {
	x.lease.ReportLeak()
	x.abandon()
	x.end()
}

// abandon ends the exchange early.
func (x *exchange) abandon() {
	x.watch.stop()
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
	if x.clock.ranOut() {
		return errHeaderTimeout
	}
	if fault := x.upload.fault(); fault != nil {
		return fault
	}
	return err
}
