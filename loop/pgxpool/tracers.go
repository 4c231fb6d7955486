package pgxpool

import (
	"context"

	jackc "github.com/jackc/pgx/v5/pgxpool"
)

// tracers holds the parts of a config's Tracer that concern a pool.
type tracers struct {
	acquire jackc.AcquireTracer
	release jackc.ReleaseTracer
	// pool is what their methods take. It is closed, and serves only to show the config.
	pool *jackc.Pool
}

func tracersOf(config *jackc.Config) (t tracers, err error) {
	t.acquire, _ = config.ConnConfig.Tracer.(jackc.AcquireTracer)
	t.release, _ = config.ConnConfig.Tracer.(jackc.ReleaseTracer)
	if t.acquire == nil && t.release == nil {
		return t, nil
	}
	config = config.Copy()
	config.MinConns, config.MinIdleConns, config.MaxConns = 0, 0, max(config.MaxConns, 1)
	if t.pool, err = jackc.NewWithConfig(context.Background(), config); err == nil {
		t.pool.Close()
	}
	return t, err
}
