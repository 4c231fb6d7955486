package loop

// maxSlab is how many leases are allocated at once.
const maxSlab = 16

// A slab holds unused leases of one connection, so that an old *Conn keeps no other
// connection alive. Its allocations double in size with use.
type slab struct {
	unused []Conn
	size   int
}

func (s *slab) newLease(c *leaseView) *Conn {
	if len(s.unused) == 0 {
		s.size = min(max(2*s.size, 1), maxSlab)
		s.unused = make([]Conn, s.size)
	}
	lease := &s.unused[0]
	s.unused, lease.conn = s.unused[1:], c
	return lease
}

// A slabCache holds the slabs of the connections that were leased last, by their
// IDs. A connection that stays idle then costs none.
type slabCache [256]struct {
	owner uint64
	slab
}

func (sc *slabCache) of(id uint64) *slab {
	entry := &sc[id%uint64(len(sc))]
	if entry.owner != id {
		entry.owner, entry.slab = id, slab{}
	}
	return &entry.slab
}

func (sc *slabCache) drop(id uint64) {
	if entry := &sc[id%uint64(len(sc))]; entry.owner == id {
		entry.slab = slab{}
	}
}
