package pool

// A dedicated peer stands for one connection, which has one lease for life. Many
// may have the same name, so they have an index of their own.

func (pl *Pool) newDedicatedPeer(name string) *peer {
	p := pl.newPeer(name)
	p.anonymous, p.dedicated, p.inNamesakes = true, true, new(node[peer])
	pl.allPeers.pushFront(&p.inAll, p) // see Walk
	if pl.namesakes[name] == nil {
		pl.namesakes[name] = new(list[peer])
	}
	pl.namesakes[name].push(p.inNamesakes, p)
	return p
}

func (pl *Pool) forgetDedicated(p *peer) {
	if p.inNamesakes.unlink(); pl.namesakes[p.name].len == 0 {
		delete(pl.namesakes, p.name)
	}
}

// interruptDedicated closes the dedicated connections with that name.
func (pl *Pool) interruptDedicated(name string) {
	if namesakes := pl.namesakes[name]; namesakes != nil {
		for p := range namesakes.all() {
			pl.retireConns(p, true)
		}
	}
}
