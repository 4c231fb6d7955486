package loop

import (
	"cmp"
	"context"
	"fmt"
	"sync/atomic"

	"github.com/berth/berth/pool"
)

// A customDial is one call of a Contact.Dial.
type customDial struct {
	// made is what Dial returned, which must be closed if it cannot be used.
	made     Link
	adoption *adoption
	// vetting is set if the control hook has outlasted the try, and gets its result.
	vetting <-chan error
	// latest is the newest socket that Dial has from DialContext, and carrier the one under its link.
	latest  atomic.Pointer[innerSocket]
	carrier *innerSocket
	// try is the pool's name for the try. returned is set once Dial has.
	try      *pool.Conn
	returned atomic.Bool
	// These are the reactor's. extra holds the sockets in slots of their own, until settled is set.
	extra   []*innerSocket
	settled bool
}

// run calls contact.Dial, and checks what it returns.
func (d *customDial) run(ctx context.Context, peer string, contact Contact, control controlHook) error {
	link, err := d.call(ctx, contact)
	if err != nil {
		return err
	}
	d.made = withoutNilPointers(link)
	link.Peer, link.Kind = cmp.Or(link.Peer, peer), cmp.Or(link.Kind, contact.Kind)
	if link.Peer != peer {
		return wrongPeer("Dial", link.Peer, peer)
	}
	if d.adoption, err = newAdoption(link); err != nil {
		return Permanent(fmt.Errorf("the Link from Dial: %w", err))
	}
	if d.findCarrier(); d.carrier != nil {
		d.restOnCarrier()
	}
	if control == nil || d.carrier != nil { // DialContext has run it already
		return nil
	}
	return d.vet(ctx, control)
}

func (d *customDial) call(ctx context.Context, contact Contact) (Link, error) {
	defer d.returned.Store(true)
	return contact.Dial(ctx)
}

// vet runs the control hook, but waits for it only until the try ends: the link must be closed then.
func (d *customDial) vet(ctx context.Context, control controlHook) error {
	remote, raw := d.adoption.socket.Dialled()
	if remote == nil {
		return nil
	}
	verdict := make(chan error, 1)
	go runHook("WithControl", func() error { return control.call(ctx, remote, raw) }, func(err error) { verdict <- err })
	select {
	case err := <-verdict:
		return Permanent(err)
	case <-ctx.Done():
		d.vetting = verdict
		return ctx.Err()
	}
}

// discard returns once nothing is left of a dial that failed or came too late.
func (d *customDial) discard(ctx context.Context) {
	d.made.discard(ctx)
	if d.vetting != nil {
		<-d.vetting // the hook may be keeping the descriptor open
	}
}
