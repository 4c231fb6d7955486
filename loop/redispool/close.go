package redispool

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"
)

// closeWait bounds how long Close waits for the commands that are running.
const closeWait = 100 * time.Millisecond

// closeSessions ends every connection. As in go-redis, a command that is blocked fails.
func (c *Client) closeSessions() {
	ctx, cancel := context.WithTimeout(context.Background(), closeWait)
	defer cancel()
	_ = c.sessions.Close(ctx) // what is left is ended next
	c.end()
}

// A closeWatcher learns that the embedded client has been closed. A Ring closes that one
// directly, and go-redis tells nobody but its recorder of metrics.
type closeWatcher struct {
	redis.OTelRecorder
	client *Client
}

// UnregisterPubSubPool is called for the client alone, where UnregisterPool is also called for each Tx.
func (w closeWatcher) UnregisterPubSubPool(redis.PubSubPooler) { w.client.closeSessions() }

func (closeWatcher) RegisterPool(string, redis.Pooler)             {}
func (closeWatcher) RegisterPubSubPool(string, redis.PubSubPooler) {}
func (closeWatcher) UnregisterPool(redis.Pooler)                   {}

type noRecorder struct{}

func (noRecorder) RecordOperationDuration(context.Context, time.Duration, redis.Cmder, int, error, redis.ConnInfo, int) {
}
func (noRecorder) RecordPipelineOperationDuration(context.Context, time.Duration, string, int, int, error, redis.ConnInfo, int) {
}
func (noRecorder) RecordConnectionCreateTime(context.Context, time.Duration, redis.ConnInfo) {}
func (noRecorder) RecordConnectionRelaxedTimeout(context.Context, int, redis.ConnInfo, string, string) {
}
func (noRecorder) RecordConnectionHandoff(context.Context, redis.ConnInfo, string)           {}
func (noRecorder) RecordError(context.Context, string, redis.ConnInfo, string, bool, int)    {}
func (noRecorder) RecordMaintenanceNotification(context.Context, redis.ConnInfo, string)     {}
func (noRecorder) RecordConnectionWaitTime(context.Context, time.Duration, redis.ConnInfo)   {}
func (noRecorder) RecordConnectionClosed(context.Context, redis.ConnInfo, string, error)     {}
func (noRecorder) RecordPubSubMessage(context.Context, redis.ConnInfo, string, string, bool) {}
func (noRecorder) RecordStreamLag(context.Context, time.Duration, redis.ConnInfo, string, string, string) {
}
