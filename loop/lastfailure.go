package loop

import "context"

// LastFailure tells a [Resolver], given its ctx, which contact last failed among the
// peer's present tries, and why, so that it can offer another way. The error is nil
// if none has: a success, or running out of tries, starts afresh.
func LastFailure(ctx context.Context) (Contact, error) {
	last, _ := ctx.Value(lastFailureKey{}).(lastFailure)
	return last.contact, last.err
}

type lastFailureKey struct{}

type lastFailure struct {
	contact Contact
	err     error
}
