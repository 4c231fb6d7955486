package loop

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	"github.com/berth/berth/loop/internal/lookup"
	"github.com/berth/berth/pool"
)

func (r *reactor) resolve(job *pool.Job) {
	peer, resolver := job.Peer, r.loop.resolver
	if resolver == nil && job.Fallback != nil {
		r.pool.Resolved(job, job.Fallback)
		return
	}
	if resolver == nil {
		if contact, err := newPlan(Contact{Addrs: []string{peer}}, planSupplied); err != nil {
			err = fmt.Errorf("with no Resolver and no contact, a peer's name is its address: %w", err)
			r.pool.ResolveFailed(job, err, pool.FaultPermanent)
		} else {
			r.pool.Resolved(job, contact)
		}
		return
	}
	last := lastFailure{err: job.FailedErr}
	if job.Failed != nil {
		last.contact = *planOf(job.Failed).contact
		for _, list := range []*[]string{&last.contact.Addrs, &last.contact.Follows, &last.contact.Groups} {
			*list = slices.Clone(*list) // the Resolver may change its copy
		}
	}
	var contact *pool.Contact
	l := r.loop
	r.startJob(job, "Resolver", func(ctx context.Context) error {
		ctx = context.WithValue(ctx, lastFailureKey{}, last)
		found, err := resolver(context.WithValue(ctx, resolving{l}, true), peer)
		if err != nil {
			return err
		}
		if contact, err = newPlan(found, planSupplied); err != nil {
			return Permanent(fmt.Errorf("the Resolver's contact: %w", err))
		}
		return nil
	}, func() { r.pool.Resolved(job, contact) })
}

func (r *reactor) lookUp(job *pool.Job) {
	var ips []netip.Addr
	lookups, family, host := r.lookups, [...]string{0: "ip", 4: "ip4", 6: "ip6"}[job.Family], job.Host
	r.startJob(job, "a name look-up", func(ctx context.Context) (err error) {
		if ips, err = lookups.Host(ctx, family, host); lookup.IsUnknownHost(err) {
			return Permanent(err)
		}
		return err
	}, func() { r.pool.LookedUp(job, ips) })
}

// startJob runs find as a helper, and then found on the reactor unless find has failed.
func (r *reactor) startJob(job *pool.Job, name string, find func(context.Context) error, found func()) {
	ctx, cancel := r.contextUntil(job.Deadline)
	job.Data = cancel
	r.spawn(helper{
		name: name,
		work: func() error {
			defer cancel()
			return find(ctx)
		},
		then: func(f failure) {
			if f.err != nil {
				r.pool.ResolveFailed(job, f.err, f.fault)
			} else {
				found()
			}
		},
	})
}

func cancelJob(job *pool.Job) {
	if cancel, started := job.Data.(context.CancelFunc); started {
		cancel()
	}
}
