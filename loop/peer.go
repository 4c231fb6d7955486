package loop

import "context"

// Peer is a loop and the name of one of its peers. It holds nothing else, so it costs
// nothing to make and needs no closing.
type Peer struct {
	loop *Loop
	name string
}

// Peer returns a handle for the peer with that name.
func (l *Loop) Peer(name string) *Peer { return &Peer{loop: l, name: name} }

// Checkout is [Loop.Checkout] for p's peer.
func (p *Peer) Checkout(ctx context.Context) (*Conn, error) {
	if conn := p.loop.take(ctx, p.name, nil, 0); conn != nil {
		return conn, nil
	}
	return p.loop.checkOut(ctx, p.name, nil, plain)
}

// Connect is [Loop.Connect] for a caller whose contacts for the peer are all as good as each
// other, though their functions may be made anew for each call. It may ignore c if p has a
// connection at hand that was made with the kinds of function which c has.
func (p *Peer) Connect(ctx context.Context, c Contact) (*Conn, error) {
	if conn := p.loop.take(ctx, p.name, nil, c.hooks()); conn != nil {
		return conn, nil
	}
	return p.loop.checkOut(ctx, p.name, &c, anyContact)
}

// TryCheckout is Checkout if the peer has a connection ready. Otherwise it reports
// false at once, dials nothing, and counts no failure.
func (p *Peer) TryCheckout(ctx context.Context) (conn *Conn, ok bool) {
	if conn = p.loop.take(ctx, p.name, nil, 0); conn == nil && isClosed(p.loop.started) {
		conn, _ = p.loop.checkOut(ctx, p.name, nil, ifReady)
	}
	return conn, conn != nil
}
