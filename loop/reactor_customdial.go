package loop

import "context"

// runDial starts a try whose connect is the user's contact.Dial.
func (r *reactor) runDial(c *connection, contact Contact) {
	ctx, cancel := r.contextUntil(c.pooled.Deadline())
	c.abandonHook = cancel
	c.holds++
	r.helpers++
	peer, result := c.pooled.Peer(), &dialResult{conn: c, handshake: contact.Handshake}
	go runHook("Dial", func() error {
		link, err := contact.Dial(ctx)
		if err != nil {
			return err
		}
		result.made = withoutNilPointers(link)
		if result.adoption, err = dialledAdoption(link, peer, contact.Kind); err != nil || r.control == nil {
			return err
		}
		if remote, raw := result.adoption.socket.Dialled(); remote != nil {
			return result.vet(ctx, func() error { return r.control.call(ctx, remote, raw) })
		}
		return nil
	}, func(err error) {
		cancel()
		if err != nil {
			result.failure = hookFailure("Dial", err)
		}
		if !r.deliver(result) {
			discardLink(r.hookContext, result.made, func() {})
		}
	})
}

type dialResult struct {
	conn      *connection
	handshake Handshake
	// made is what Dial returned, which must be closed if it cannot be used.
	made     Link
	adoption *adoption
	// vetting is set if the control hook has outlasted the try, and gets its result.
	vetting <-chan error
	failure
}

// vet runs the control hook, but not beyond the try: its link must be closed then.
func (d *dialResult) vet(ctx context.Context, hook func() error) error {
	verdict := make(chan error, 1)
	go runHook("WithControl", hook, func(err error) { verdict <- err })
	select {
	case err := <-verdict:
		return Permanent(err)
	case <-ctx.Done():
		d.vetting = verdict
		return ctx.Err()
	}
}

func (d *dialResult) handle(r *reactor) {
	c := d.conn
	c.abandonHook = nil
	if d.err == nil && !c.closing {
		d.err = r.takeAdopted(c, d.adoption.socket)
		d.fault = socketFault(d.err)
	}
	if d.err != nil || c.closing {
		r.pool.TryFailed(c.pooled, d.err, d.fault) // ignored if the try has ended
		go discardLink(r.sessionContext, d.made, func() {
			if d.vetting != nil {
				<-d.vetting // the hook may be keeping the descriptor open
			}
			r.post(linkDiscarded{c})
		})
		return
	}
	r.helpers--
	c.holds--
	c.takeSession(d.made.Session)
	r.pool.Connected(c.pooled)
	if d.handshake == nil {
		r.establish(c, d.adoption.link)
	} else {
		r.runHandshake(c, d.adoption.link.Link, d.handshake)
	}
}

// linkDiscarded says that nothing is left of a Contact.Dial that failed or came late,
// or of the wrapper of an adopted socket.
type linkDiscarded struct{ conn *connection }

func (m linkDiscarded) handle(r *reactor) {
	r.helpers--
	m.conn.holds--
	r.freeIfGone(m.conn)
}
