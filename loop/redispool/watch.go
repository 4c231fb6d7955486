package redispool

import (
	"context"
	"errors"

	"github.com/redis/go-redis/v9"
)

// Watch is [redis.Client.Watch] on a connection that is leased while fn runs. It refuses
// hooks that fn adds to its Tx: add them to c.
func (c *Client) Watch(ctx context.Context, fn func(*redis.Tx) error, keys ...string) error {
	s, err := c.acquire(ctx)
	if err != nil {
		return err
	}
	defer s.release()
	cleanup, skipCleanup := context.WithCancel(ctx)
	defer skipCleanup()
	// The caller's Tx runs the user's hooks, and then hands its commands to the session's.
	return s.client.Watch(ctx, func(inner *redis.Tx) error {
		return c.Client.Watch(cleanup, func(tx *redis.Tx) error {
			tx.AddHook(&router{to: watcher{inner, s, skipCleanup}})
			if len(keys) > 0 {
				if err := tx.Watch(ctx, keys...).Err(); err != nil {
					return err
				}
			}
			return fn(tx)
		})
	})
}

// A watcher runs the commands of a Watch.
type watcher struct {
	target
	session *session
	// skipCleanup keeps the caller's Tx from dialling, as it would after a failed UNWATCH,
	// only to close what it dialled. In a full pool it would wait for this session's slot.
	skipCleanup func()
}

func (w watcher) run(_ context.Context, f func(target) error) error {
	err := f(w)
	if _, replied := errors.AsType[redis.Error](err); err != nil && !replied {
		w.discard()
	}
	return w.session.note(err)
}

// Process discards a connection that UNWATCH did not clear, such as one that is left in MULTI.
func (w watcher) Process(ctx context.Context, cmd redis.Cmder) error {
	err := w.target.Process(ctx, cmd)
	if status, ok := cmd.(*redis.StatusCmd); ok && cmd.Name() == "unwatch" && status.Val() != "OK" {
		w.discard()
	}
	return err
}

func (w watcher) discard() {
	w.session.discard = true
	w.skipCleanup()
}

// A hookRefuser takes a watcher's place once a hook has been added to its Tx.
type hookRefuser struct{ watcher watcher }

func (r hookRefuser) run(context.Context, func(target) error) error {
	r.watcher.discard()
	return errors.New("redispool: AddHook on the Tx of a Watch is not supported: add the hook to the client")
}
