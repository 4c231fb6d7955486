package libp2ppool

import (
	"context"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/connmgr"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/berth/berth/loop"
)

// strayTagLife is how long tags are kept for a peer that does not connect.
const strayTagLife = time.Minute

// A manager is a host's connection manager. It closes nothing itself: it tells the pool which
// connections are protected, punched or anchors (mesh.go). One goroutine owns its state; see do.
type manager struct {
	calls     chan func()
	open      context.Context
	setClosed context.CancelFunc

	peers     map[peer.ID]*peerState
	listeners []*listener
	punches   punches
	mesh      mesh
	// spared holds the connections that have a respite (pause.go).
	spared map[*conn]bool
	// dials counts each peer's dials that have yet to fail or to join pooled.
	dials map[peer.ID]int
}

var _ connmgr.ConnManager = (*manager)(nil)

type peerState struct {
	firstSeen   time.Time
	tags        map[string]int
	protections map[string]bool
	// pooled holds the transport's connections, and inSwarm those of every transport.
	pooled  []*conn
	inSwarm []network.Conn
}

func (p *peerState) unused() bool {
	return len(p.tags)+len(p.protections)+len(p.pooled)+len(p.inSwarm) == 0
}

func newManager(l *loop.Loop) *manager {
	m := &manager{calls: make(chan func()), peers: map[peer.ID]*peerState{}, dials: map[peer.ID]int{}, mesh: newMesh(), spared: map[*conn]bool{}}
	m.open, m.setClosed = context.WithCancel(context.Background())
	go m.run(l.Done())
	return m
}

func (m *manager) run(loopDone <-chan struct{}) {
	defer m.setClosed()
	defer m.mesh.dialled.release()
	defer m.mesh.accepted.release()
	sweep := time.NewTicker(strayTagLife)
	defer sweep.Stop()
	for {
		select {
		case call := <-m.calls:
			call()
		case <-m.mesh.review:
			m.chooseAnchors(true)
		case <-sweep.C:
			m.dropStrayTags()
		case <-m.open.Done():
			return
		case <-loopDone:
			return
		}
	}
}

// do runs f on the manager's goroutine and waits for it. Once that has ended it does nothing.
func (m *manager) do(f func()) {
	done := make(chan struct{})
	select {
	case m.calls <- func() { f(); close(done) }:
		<-done
	case <-m.open.Done():
	}
}

// withPeer is do for one peer's state.
func (m *manager) withPeer(id peer.ID, f func(*peerState)) {
	m.do(func() {
		p := m.peers[id]
		if p == nil {
			p = &peerState{firstSeen: time.Now(), tags: map[string]int{}, protections: map[string]bool{}}
			m.peers[id] = p
		}
		if f(p); p.unused() {
			delete(m.peers, id)
		}
	})
}

func (m *manager) dropStrayTags() {
	maps.DeleteFunc(m.peers, func(_ peer.ID, p *peerState) bool {
		if len(p.inSwarm) == 0 && time.Since(p.firstSeen) > strayTagLife {
			clear(p.tags)
		}
		return p.unused()
	})
}

func (m *manager) addConn(c *conn) {
	id := c.RemotePeer()
	m.withPeer(id, func(p *peerState) {
		p.pooled = append(p.pooled, c)
		if len(p.protections) > 0 {
			c.handle.SetFavored(true)
		}
		if m.punches.aimAt(id) || slices.ContainsFunc(p.inSwarm, isRelayed) {
			c.handle.SetKind(loop.HolePunched)
		}
		m.chooseAnchors(false)
	})
	context.AfterFunc(c.open, func() {
		m.withPeer(id, func(p *peerState) {
			p.pooled = without(p.pooled, c)
			m.chooseAnchors(false)
		})
	})
}

func (m *manager) countDial(id peer.ID, change int) {
	m.do(func() {
		if m.dials[id] += change; m.dials[id] == 0 {
			delete(m.dials, id)
		}
	})
}

// inTouch reports whether the peer is being dialled, or has a connection in the pool.
func (m *manager) inTouch(id peer.ID) (yes bool) {
	m.withPeer(id, func(p *peerState) { yes = m.dials[id] > 0 || len(p.pooled) > 0 })
	return yes
}

// isLeaving reports whether the peer has a connection that is in its goodbye.
func (m *manager) isLeaving(id peer.ID) (yes bool) {
	m.withPeer(id, func(p *peerState) { yes = slices.ContainsFunc(p.pooled, (*conn).IsClosed) })
	return yes
}

func (m *manager) addListener(ln *listener) {
	m.do(func() { m.listeners = append(m.listeners, ln) })
}

func (m *manager) removeListener(ln *listener) {
	m.do(func() { m.listeners = without(m.listeners, ln) })
}

// listenerFor returns the address of a listener of t's that remote could reach. AutoNAT's
// diallers have transports of their own, and must not use the host's port.
func (m *manager) listenerFor(t *tcpTransport, remote netip.Addr) (local netip.AddrPort, ok bool) {
	m.do(func() {
		for _, ln := range m.listeners {
			local = addrPortOf(ln.Addr())
			ip := local.Addr()
			if ok = ln.transport == t && ip.Is4() == remote.Is4() && (ip.IsUnspecified() || ip.IsLoopback() == remote.IsLoopback()); ok {
				return
			}
		}
	})
	return local, ok
}

func (m *manager) Notifee() network.Notifiee {
	return &network.NotifyBundle{ConnectedF: m.connected, DisconnectedF: m.disconnected}
}

func (m *manager) connected(_ network.Network, c network.Conn) {
	m.withPeer(c.RemotePeer(), func(p *peerState) {
		if p.inSwarm = append(p.inSwarm, c); isAccepted(c) {
			m.punches.cancel(c.RemotePeer())
		}
	})
}

func (m *manager) disconnected(_ network.Network, c network.Conn) {
	m.withPeer(c.RemotePeer(), func(p *peerState) {
		if p.inSwarm = without(p.inSwarm, c); len(p.inSwarm) == 0 {
			clear(p.tags)
		}
	})
}

// Protect is not a pin, since the DHT alone protects more peers than a small cap holds.
func (m *manager) Protect(id peer.ID, tag string) {
	m.withPeer(id, func(p *peerState) {
		if len(p.protections) == 0 {
			p.setFavored(true)
		}
		p.protections[tag] = true
		m.noteProtections(p, tag)
	})
}

func (m *manager) Unprotect(id peer.ID, tag string) (protected bool) {
	m.withPeer(id, func(p *peerState) {
		had := p.protections[tag]
		delete(p.protections, tag)
		m.noteProtections(p, tag)
		if protected = len(p.protections) > 0; had && !protected {
			p.setFavored(false)
		}
	})
	return protected
}

func (p *peerState) setFavored(favored bool) {
	for _, c := range p.pooled {
		c.handle.SetFavored(favored)
	}
}

func (m *manager) IsProtected(id peer.ID, tag string) (protected bool) {
	m.withPeer(id, func(p *peerState) { protected = p.protections[tag] || tag == "" && len(p.protections) > 0 })
	return protected
}

func (m *manager) TagPeer(id peer.ID, tag string, value int) {
	m.withPeer(id, func(p *peerState) { p.tags[tag] = value })
}

func (m *manager) UntagPeer(id peer.ID, tag string) {
	m.withPeer(id, func(p *peerState) { delete(p.tags, tag) })
}

func (m *manager) UpsertTag(id peer.ID, tag string, upsert func(int) int) {
	m.withPeer(id, func(p *peerState) { p.tags[tag] = upsert(p.tags[tag]) })
}

func (m *manager) GetTagInfo(id peer.ID) (info *connmgr.TagInfo) {
	m.withPeer(id, func(p *peerState) {
		if len(p.tags)+len(p.inSwarm) == 0 {
			return
		}
		info = &connmgr.TagInfo{FirstSeen: p.firstSeen, Tags: maps.Clone(p.tags), Conns: map[string]time.Time{}}
		for _, value := range p.tags {
			info.Value += value
		}
		for _, c := range p.inSwarm {
			info.Conns[c.RemoteMultiaddr().String()] = c.Stat().Opened
		}
	})
	return info
}

// TrimOpenConns has nothing to do, as the pool is never above its cap.
func (m *manager) TrimOpenConns(context.Context) {}

// CheckLimit accepts any limit of the resource manager's, since the cap can change and be shared.
func (m *manager) CheckLimit(connmgr.GetConnLimiter) error { return nil }

func (m *manager) Close() error {
	m.setClosed()
	return nil
}

func without[T comparable](s []T, v T) []T {
	return slices.DeleteFunc(s, func(other T) bool { return other == v })
}
