package libp2ppool

import (
	"strings"
	"time"

	"github.com/berth/berth/loop"
)

// A burst of dials evicts every idle connection, protected or not. Gossipsub mends its mesh only
// once a second, and a message that is published while the mesh is empty may reach nobody. So a
// few of the mesh's connections, its anchors, are kept busy.
const (
	// meshTag starts the tags by which pubsub protects its mesh.
	meshTag = "pubsub:"
	// One in anchorShare of the direct connections may be an anchor, up to maxAnchors. Dialled and
	// accepted ones are counted apart. So whichever limit applies, anchors leave most of it free.
	anchorShare, maxAnchors = 3, 2
	// anchorTerm is how often they are reviewed, since the pool may want to retire one.
	anchorTerm = time.Second
)

// A mesh is part of the manager's state.
type mesh struct {
	members           map[*peerState]bool
	dialled, accepted anchors
	// review is nil while there is no anchor.
	review <-chan time.Time
}

func newMesh() mesh {
	return mesh{
		members:  map[*peerState]bool{},
		dialled:  anchors{leases: map[*conn]*loop.Conn{}},
		accepted: anchors{leases: map[*conn]*loop.Conn{}},
	}
}

type anchors struct {
	leases map[*conn]*loop.Conn
	// The most direct connections in this term and the last. A burst lowers their number for a moment.
	peak, lastPeak int
}

// noteProtections runs when one of p's tags has come or gone.
func (m *manager) noteProtections(p *peerState, tag string) {
	if !strings.HasPrefix(tag, meshTag) {
		return
	}
	delete(m.mesh.members, p)
	for tag := range p.protections {
		if strings.HasPrefix(tag, meshTag) {
			m.mesh.members[p] = true
		}
	}
	m.chooseAnchors(false)
}

// chooseAnchors runs when the mesh or the connections have changed, and at the end of a term.
func (m *manager) chooseAnchors(newTerm bool) {
	if len(m.mesh.members) == 0 && m.mesh.review == nil {
		return
	}
	newTerm = newTerm || m.mesh.review == nil
	m.chooseAmong(&m.mesh.dialled, false, newTerm)
	m.chooseAmong(&m.mesh.accepted, true, newTerm)
	if len(m.mesh.dialled.leases)+len(m.mesh.accepted.leases) == 0 {
		m.mesh.review = nil
	} else if newTerm {
		m.mesh.review = time.After(anchorTerm)
	}
}

func (m *manager) chooseAmong(a *anchors, accepted, newTerm bool) {
	counts := func(c *conn) bool {
		return c.accepted == accepted && !c.IsClosed() && c.handle.Kind() == loop.Direct
	}
	if newTerm {
		a.peak, a.lastPeak = 0, a.peak
	}
	direct := 0
	for _, p := range m.peers {
		for _, c := range p.pooled {
			if counts(c) {
				direct++
			}
		}
		if direct >= anchorShare*maxAnchors {
			break
		}
	}
	a.peak = max(a.peak, direct)

	room := min(max(a.peak, a.lastPeak)/anchorShare, maxAnchors)
	for c, lease := range a.leases {
		switch {
		case c.IsClosed():
			lease.Close()
		case len(a.leases) > room || !counts(c) || !m.mesh.members[m.peers[c.RemotePeer()]] || newTerm && isRetiring(lease):
			lease.Release()
		default:
			continue
		}
		delete(a.leases, c)
	}
	for p := range m.mesh.members {
		for _, c := range p.pooled {
			if len(a.leases) < room && a.leases[c] == nil && counts(c) {
				if lease, ok := c.handle.Again(); ok {
					lease.ExpectLong()
					a.leases[c] = lease
				}
			}
		}
	}
}

// isRetiring reports whether the pool waits for lease to end, to close its connection.
func isRetiring(lease *loop.Conn) bool {
	probe, ok := lease.Again()
	if ok {
		probe.Release()
	}
	return !ok
}

func (a *anchors) release() {
	for _, lease := range a.leases {
		lease.Release()
	}
}
