package libp2ppool

import (
	"context"
	"errors"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
)

// libp2p expects a connection to close rarely. In a full pool, a burst of requests can evict
// the very connection that one of them is about to use. This file keeps that one from failing.

// replace runs when a stream could not be opened. The swarm then tries the peer's other
// connections, but Host.NewStream has forbidden it to dial, having just seen this one open.
func (c *conn) replace(ctx context.Context, cause error) error {
	if _, why := network.GetNoDial(ctx); why != "already dialed" || !c.IsClosed() {
		return cause
	}
	var swarm network.Network
	if c.manager.do(func() { swarm = c.manager.swarm }); swarm == nil {
		return cause
	}
	_, err := swarm.DialPeer(ctx, c.RemotePeer())
	return errors.Join(cause, err)
}

// holdBackNews delays the error that tells the swarm of a closed connection, while the host is
// dialling. The DHT fails a request, and drops its peer from the routing table, if that news comes
// during the request's own dial. Once the new connection is up there is no news. IsClosed is not delayed.
func (c *conn) holdBackNews() {
	for began := now(); ; {
		toPeer, toAny := c.manager.dialling(c.RemotePeer())
		if !toPeer && (!toAny || now()-began > maxLinger) {
			return
		}
		select {
		case <-time.After(c.linger):
		case <-c.inSwarm.Done():
			return
		}
	}
}
