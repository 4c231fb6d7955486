package loop

import (
	"time"

	"github.com/berth/berth/pool"
)

type maxLeasesChange struct {
	conn *pool.Conn
	n    int
}

func (m maxLeasesChange) handle(r *reactor) { r.pool.SetMaxLeases(m.conn, m.n) }

type idleTimeoutChange struct {
	conn    *pool.Conn
	timeout time.Duration
}

func (m idleTimeoutChange) handle(r *reactor) { r.pool.SetIdleTimeout(m.conn, m.timeout) }
