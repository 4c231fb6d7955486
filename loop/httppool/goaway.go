package httppool

import (
	"crypto/tls"
	"math"
	"net"
	"net/http"
	"sync/atomic"

	"github.com/berth/berth/loop/httppool/internal/h2wire"
	"github.com/berth/berth/loop/httppool/internal/nethttp"
	"github.com/berth/berth/loop/httppool/internal/stall"
)

// An HTTP/2 client that is evicted gets a GOAWAY, which names the last stream that was handled.
// It then knows that a request which crossed the eviction is safe to send again. net/http has
// no way to send one on a single idle connection, so the frame is written here.

// A servedClient is a connection that Serve has accepted.
type servedClient struct {
	*stall.Conn
	// lastStream is the highest that has been admitted, plus goneAway once that is final.
	lastStream atomic.Uint32
	// speaksHTTP2 is set by a request. willGoAway is set once the loop has the GOAWAY.
	speaksHTTP2, willGoAway atomic.Bool
}

// goneAway is the bit that HTTP/2 leaves unused in a stream's number.
const goneAway = 1 << 31

// admitStream runs before each HTTP/2 handler. Those of one connection start in any order.
// It reports false if a GOAWAY has told the client that the stream will not be handled.
func (c *servedClient) admitStream(w http.ResponseWriter) bool {
	c.speaksHTTP2.Store(true)
	id, known := nethttp.StreamID(w)
	if !known {
		id = math.MaxInt32 // the client must take every stream as handled
	}
	for {
		switch last := c.lastStream.Load(); {
		case id <= last&^goneAway:
			return true
		case last&goneAway != 0:
			return false
		case c.lastStream.CompareAndSwap(last, id):
			return true
		}
	}
}

// prepareGoAway runs when c is idle. wire is c, or the TLS above it.
func (c *servedClient) prepareGoAway(wire net.Conn) {
	if c.willGoAway.Load() || !c.speaksHTTP2.Load() && !agreedOnHTTP2(wire) {
		return
	}
	c.willGoAway.Store(true)
	if lease, ok := layerOf[interface{ OnEviction(func()) }](c); ok {
		lease.OnEviction(func() { _, _ = wire.Write(h2wire.GoAway(c.lastStream.Or(goneAway))) }) // it closes anyway
	}
}

func agreedOnHTTP2(c net.Conn) bool {
	secured, ok := c.(*tls.Conn)
	return ok && secured.ConnectionState().NegotiatedProtocol == "h2"
}
