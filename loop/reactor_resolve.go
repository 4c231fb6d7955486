package loop

import (
	"context"
	"fmt"
	"slices"

	"github.com/berth/berth/loop/internal/address"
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
		last.contact.Addrs = slices.Clone(last.contact.Addrs)
	}
	r.startJob(job, "Resolver", func(ctx context.Context) (*pool.Contact, error) {
		ctx = context.WithValue(ctx, lastFailureKey{}, last)
		found, err := resolver(context.WithValue(ctx, resolving{r.Loop}, true), peer)
		if err != nil {
			return nil, err
		}
		contact, err := newRoute(found, routeSupplied)
		if err != nil {
			return nil, Permanent(fmt.Errorf("the Resolver's contact: %w", err))
		}
		return contact, nil
	})
}

// startJob runs find on its own goroutine.
func (r *reactor) startJob(job *pool.Job, name string, find func(context.Context) (*pool.Contact, error)) {
	ctx, cancel := r.contextUntil(job.Deadline)
	job.Data = cancel
	r.helpers++
	result := &jobResult{job: job}
	go runHook(name, func() (err error) {
		result.contact, err = find(ctx)
		return err
	}, func(err error) {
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
	job     *pool.Job
	contact *pool.Contact
	failure
}

func (j *jobResult) handle(r *reactor) {
	r.helpers--
	if j.err != nil {
		r.pool.ResolveFailed(j.job, j.err, j.fault)
	} else {
		r.pool.Resolved(j.job, j.contact)
	}
}

func (r *reactor) lookUp(job *pool.Job) {
	named, lookups := *job.Contact, r.lookups
	family, most := routeOf(job.Contact).family(), address.MaxAddrs
	if named.Punched && named.Datagram {
		most = 1
	}
	r.startJob(job, "a name look-up", func(ctx context.Context) (*pool.Contact, error) {
		remotes, err := lookups.All(ctx, family, *named.Endpoints)
		if lookup.IsUnknownHost(err) {
			return nil, Permanent(err)
		}
		if err != nil {
			return nil, err
		}
		remotes = remotes[:min(len(remotes), most)]
		named.Addrs, named.Endpoints = len(remotes), &remotes
		return &named, nil
	})
}
