package pool

// Available returns the connection that a checkout of the named peer would get at
// once, or nil. A driver that knows it to be dead can [Pool.Spoil] it first.
func (pl *Pool) Available(name string) *Conn {
	if p := pl.peers[name]; p != nil {
		return p.available()
	}
	return nil
}
