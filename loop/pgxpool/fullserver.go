package pgxpool

import (
	"context"
	"errors"
	"net"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// A server may have room for fewer sessions than the loop has slots: by default 100 and 200.
// What one tenant's burst left idle would then lock out all the others.

// goodbyeLags are the pauses in which a server may end the sessions that have said goodbye.
var goodbyeLags = [...]time.Duration{10 * time.Millisecond, 40 * time.Millisecond, 160 * time.Millisecond}

// serverGroup names the group of all pools whose first host is cfg's.
func serverGroup(cfg *pgx.ConnConfig) string {
	return "postgres://" + net.JoinHostPort(cfg.Host, strconv.Itoa(int(cfg.Port)))
}

// connectMakingRoom connects. If the server is full, it closes that server's idle connections and tries again.
func (p *Pool) connectMakingRoom(ctx context.Context, cfg *pgx.ConnConfig) (*pgx.Conn, error) {
	conn, err := pgx.ConnectConfig(ctx, cfg)
	for _, lag := range goodbyeLags {
		if !saysServerIsFull(err) || p.loop.CloseIdle(ctx, serverGroup(p.config.ConnConfig)) != nil {
			break
		}
		select {
		case <-time.After(lag):
		case <-ctx.Done():
			return nil, err
		}
		conn, err = pgx.ConnectConfig(ctx, cfg)
	}
	return conn, err
}

// saysServerIsFull is false at the limit of one role or database, which is that tenant's own
// trouble. All have the same code, and the message may be in any language.
func saysServerIsFull(err error) bool {
	const tooManyConnections, roleCheck, databaseCheck = "53300", "InitializeSessionUserId", "CheckMyDatabase"
	refusal, ok := errors.AsType[*pgconn.PgError](err)
	return ok && refusal.Code == tooManyConnections && refusal.Routine != roleCheck && refusal.Routine != databaseCheck
}
