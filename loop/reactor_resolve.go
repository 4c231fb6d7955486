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
	peer, resolver := job.Peer, r.resolver
	if resolver == nil && job.Fallback != nil {
		r.pool.Resolved(job, job.Fallback)
		return
	}
	if resolver == nil {
		if contact, err := newRoute(Contact{Addrs: []string{peer}}, routeSupplied); err != nil {
			err = fmt.Errorf("with no Resolver and no contact, a peer's name is its address: %w", err)
			r.pool.ResolveFailed(job, err, pool.FaultPermanent)
		} else {
			r.pool.Resolved(job, contact)
		}
		return
	}
	last := lastFailure{err: job.FailedErr}
	if job.Failed != nil {
		last.contact = *routeOf(job.Failed).contact
		for _, list := range []*[]string{&last.contact.Addrs, &last.contact.Follows, &last.contact.Groups} {
			*list = slices.Clone(*list) // the Resolver may change its copy
		}
	}
	r.startJob(job, "Resolver", func(ctx context.Context, result *jobResult) error {
		ctx = context.WithValue(ctx, lastFailureKey{}, last)
		found, err := resolver(context.WithValue(ctx, resolving{r.Loop}, true), peer)
		if err != nil {
			return err
		}
		if result.contact, err = newRoute(found, routeSupplied); err != nil {
			return Permanent(fmt.Errorf("the Resolver's contact: %w", err))
		}
		return nil
	})
}

// startJob runs find on its own goroutine.
func (r *reactor) startJob(job *pool.Job, name string, find func(context.Context, *jobResult) error) {
	ctx, cancel := r.contextUntil(job.Deadline)
	job.Data = cancel
	r.helpers++
	result := &jobResult{job: job}
	go runHook(name, func() error { return find(ctx, result) }, func(err error) {
		cancel()
		if err != nil {
			result.failure = hookFailure(name, err)
		}
		r.post(result)
	})
}

func cancelJob(job *pool.Job) {
	if cancel, started := job.Data.(context.CancelFunc); started {
		cancel()
	}
}

type jobResult struct {
	job *pool.Job
	// The Resolver finds a contact, and a look-up ips.
	contact *pool.Contact
	ips     []netip.Addr
	failure
}

func (j *jobResult) handle(r *reactor) {
	r.helpers--
	switch {
	case j.err != nil:
		r.pool.ResolveFailed(j.job, j.err, j.fault)
	case j.contact == nil:
		r.pool.LookedUp(j.job, j.ips)
	default:
		r.pool.Resolved(j.job, j.contact)
	}
}

func (r *reactor) lookUp(job *pool.Job) {
	lookups, family, host := r.lookups, job.Contact.Family, job.Host
	r.startJob(job, "a name look-up", func(ctx context.Context, result *jobResult) (err error) {
		if result.ips, err = lookups.Host(ctx, family, host); lookup.IsUnknownHost(err) {
			return Permanent(err)
		}
		return err
	})
}
