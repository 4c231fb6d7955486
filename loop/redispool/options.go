package redispool

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"

	"github.com/berth/berth/loop"
)

// refusalOf names the first option in o that cannot be obeyed.
func refusalOf(o *redis.Options) error {
	const (
		shared  = "pipelines use the same connections as other commands"
		evicted = "it needs connections that are never evicted"
	)
	for _, option := range []struct {
		name, why string
		set       bool
	}{
		{"PoolFIFO", "the loop reuses the newest idle connection, so that the oldest can be evicted", o.PoolFIFO},
		{"PipelinePoolSize", shared, o.PipelinePoolSize > 0},
		{"PipelineMinIdleConns", shared, o.PipelineMinIdleConns > 0},
		{"PipelineReadBufferSize", shared, o.PipelineReadBufferSize > 0},
		{"PipelineWriteBufferSize", shared, o.PipelineWriteBufferSize > 0},
		{"ClientSideCache", evicted, o.ClientSideCache != nil},
		{"ClientSideCacheConfig", evicted, o.ClientSideCacheConfig != nil},
		{"MaintNotificationsConfig", "a handoff dials outside the cap", o.MaintNotificationsConfig != nil && o.MaintNotificationsConfig.Mode == maintnotifications.ModeEnabled},
	} {
		if option.set {
			return fmt.Errorf("redispool: Options.%s is not supported: %s", option.name, option.why)
		}
	}
	return nil
}

// bare returns a copy of o for a client that does nothing in the background.
func bare(o *redis.Options) *redis.Options {
	b := *o
	b.MinIdleConns, b.PipelinePoolSize, b.PipelineMinIdleConns, b.ConnMaxLifetimeReapInterval = 0, -1, 0, 0
	b.ClientSideCache, b.ClientSideCacheConfig, b.CommandMetadata = nil, nil, nil
	b.MaintNotificationsConfig = &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}
	return &b
}

// withDefaults has go-redis fill in a copy of o.
func withDefaults(o *redis.Options) *redis.Options {
	client := redis.NewClient(bare(o))
	defer client.Close()
	filled := *client.Options()
	filled.MinIdleConns = o.MinIdleConns
	return &filled
}

func limitsOf(given, filled *redis.Options) loop.SessionPoolConfig {
	return loop.SessionPoolConfig{
		Contact:       loop.Contact{Max: min(filled.PoolSize, cmp.Or(max(given.MaxActiveConns, 0), filled.PoolSize))},
		Min:           given.MinIdleConns,
		MaxConnecting: given.MaxConcurrentDials,
		Timeout:       filled.PoolTimeout,
	}
}

// orphanLife bounds the life of a connection that was dialled for a caller who has left.
// go-redis keeps such a one idle whatever MaxIdleConns is.
const orphanLife = time.Second

// frontOptions are for the embedded client, which keeps no idle connection: the loop could not evict it.
func (c *Client) frontOptions(o *redis.Options) *redis.Options {
	front := bare(o)
	front.Dialer, front.MaxIdleConns = c.dialOwn, -1
	front.ConnMaxLifetime, front.ConnMaxLifetimeJitter, front.ConnMaxLifetimeReapInterval = orphanLife, 0, orphanLife
	front.PushNotificationProcessor = c.options.PushNotificationProcessor
	front.OTelRecorder = closeWatcher{cmp.Or[redis.OTelRecorder](o.OTelRecorder, noRecorder{}), c}
	return front
}

// sessionOptions starts from the options as given, since go-redis reads a filled-in 0 as its default.
func (c *Client) sessionOptions(s *session) *redis.Options {
	o := *c.given
	o.Dialer, o.PoolSize, o.MaxActiveConns, o.MaxIdleConns, o.ConnMaxIdleTime = s.dial, 1, 0, 0, -1
	if o.Limiter != nil {
		o.Limiter = sessionLimiter{o.Limiter, s}
	}
	o.PushNotificationProcessor = c.options.PushNotificationProcessor
	return &o
}

// dialerOf returns the user's dialer or else the loop's, with TLS if o asks for it.
// go-redis alone would drop TLSConfig beside a Dialer, and send the password in plain text.
func dialerOf(l *loop.Loop, o *redis.Options) dialFunc {
	dial, config := o.Dialer, o.TLSConfig
	if dial == nil {
		dial = l.DialContext
	}
	if config == nil {
		return dial
	}
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := dial(ctx, network, addr)
		if _, secure := conn.(interface{ ConnectionState() tls.ConnectionState }); secure || err != nil {
			return conn, err
		}
		named := config
		if host, _, err := net.SplitHostPort(addr); err == nil && config.ServerName == "" {
			named = config.Clone()
			named.ServerName = host
		}
		secured := tls.Client(conn, named)
		if err := secured.HandshakeContext(ctx); err != nil {
			conn.Close()
			return nil, err
		}
		return secured, nil
	}
}
