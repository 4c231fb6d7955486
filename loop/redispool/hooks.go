package redispool

import (
	"context"
	"slices"
	"sync/atomic"

	"github.com/redis/go-redis/v9"
)

// go-redis builds a chain from a client's hooks at each AddHook. It builds further chains
// from the same hooks for whatever needs one particular connection: a Tx, a Conn, a login,
// a cluster's pipeline. Those must reach go-redis's own pool, and not any free connection.

// A target is a client or a transaction with one connection.
type target interface {
	Process(context.Context, redis.Cmder) error
	Pipeline() redis.Pipeliner
	TxPipeline() redis.Pipeliner
}

// A runner calls a function with a target.
type runner interface {
	run(context.Context, func(target) error) error
}

// A router is a hook that takes commands away from go-redis's pool. It does so only in the
// first chain that is built from it, where it is the last hook.
type router struct {
	to runner
	// AddHook asks for a ProcessHook, and then for a ProcessPipelineHook twice: the second is for MULTI.
	commands, pipelines, transactions atomic.Bool
}

func (r *router) DialHook(next redis.DialHook) redis.DialHook { return next }

// runnerFor returns nil if r is to be absent from a chain. It cannot be from a Watch's, where
// commands would go to a connection that watches nothing.
func (r *router) runnerFor(laterChain bool) runner {
	if !laterChain {
		return r.to
	}
	if w, ok := r.to.(watcher); ok {
		return hookRefuser{w}
	}
	return nil
}

func (r *router) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	to := r.runnerFor(r.commands.Swap(true))
	if to == nil {
		return next
	}
	return func(ctx context.Context, cmd redis.Cmder) error {
		if r.passesOver(cmd) {
			return next(ctx, cmd)
		}
		return to.run(ctx, func(t target) error { return t.Process(ctx, cmd) })
	}
}

func (r *router) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	isTransaction := r.pipelines.Swap(true)
	to := r.runnerFor(isTransaction && r.transactions.Swap(true))
	if to == nil {
		return next
	}
	return func(ctx context.Context, cmds []redis.Cmder) error {
		if slices.ContainsFunc(cmds, r.passesOver) {
			return next(ctx, cmds)
		}
		sent := false
		err := to.run(ctx, func(t target) error {
			sent = true
			if isTransaction {
				return exec(ctx, t.TxPipeline(), cmds[1:len(cmds)-1]) // it adds MULTI and EXEC again
			}
			return exec(ctx, t.Pipeline(), cmds)
		})
		if !sent {
			for _, cmd := range cmds {
				cmd.SetErr(err)
			}
		}
		return err
	}
}

// passesOver is true of HIMPORT, whose fieldsets go-redis remembers for each client and not
// for each connection. Within a Watch it stays on the watching connection, as it must.
func (r *router) passesOver(cmd redis.Cmder) bool {
	_, pooled := r.to.(*Client)
	args := cmd.Args()
	return pooled && len(args) > 0 && args[0] == "himport"
}

func exec(ctx context.Context, pipe redis.Pipeliner, cmds []redis.Cmder) error {
	if err := pipe.BatchProcess(ctx, cmds...); err != nil {
		return err
	}
	_, err := pipe.Exec(ctx)
	return err
}

// addRouter ends the embedded client's chain in a router.
func (c *Client) addRouter() {
	c.Client.AddHook(&router{to: c})
	c.routedChain.Store(c.presentChain())
}

// keepRouted adds a router if a hook was added straight to the embedded client, as a Ring's
// OnNewNode or redisotel does. Until then, each command opens a connection of its own.
func (c *Client) keepRouted() {
	if c.presentChain() != c.routedChain.Load() {
		c.addRouter()
	}
}

// A chainID tells one chain of hooks from another by its address.
type chainID struct{ _ byte }

// A chainQuestion is a command that firstHook answers, so that no other hook sees it.
type chainQuestion struct {
	redis.Cmd
	answer *chainID
}

func (c *Client) presentChain() *chainID {
	var q chainQuestion
	_ = c.Process(context.Background(), &q) // firstHook returns nil
	return q.answer
}

// firstHook comes before all of the user's.
type firstHook struct{ client *Client }

func (h firstHook) DialHook(next redis.DialHook) redis.DialHook {
	h.client.hookedDial.Store(&next)
	return next
}

func (firstHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	id := new(chainID)
	return func(ctx context.Context, cmd redis.Cmder) error {
		if q, ok := cmd.(*chainQuestion); ok {
			q.answer = id
			return nil
		}
		return next(ctx, cmd)
	}
}

func (firstHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}
