package pgxpool

import (
	"context"
	"math/rand/v2"
	"net"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/berth/berth/loop"
)

// A session's state says who may use its connection. pgx allows one goroutine at a
// time, even to close it.
const (
	idle uint32 = iota
	leased
	closing
)

// A session is one of pgx's connections, and its [loop.Link.Session].
type session struct {
	conn        *pgx.Conn
	beforeClose func(*pgx.Conn)
	// expires is zero if there is no MaxConnLifetime.
	idleSince, expires time.Time

	state atomic.Uint32
	// returned is closed by a holder that finds the session closing.
	returned chan struct{}
}

func (s *session) expired(now time.Time) bool { return !s.expires.IsZero() && now.After(s.expires) }

func (s *session) reusable() bool {
	wire := s.conn.PgConn()
	return !wire.IsClosed() && !wire.IsBusy() && wire.TxStatus() == 'I'
}

// Close says pgx's goodbye. If there is a holder, it waits for that to let go, which the
// loop hastens by closing the socket.
func (s *session) Close(ctx context.Context) error {
	if s.state.Swap(closing) == leased {
		<-s.returned
	}
	if s.beforeClose != nil {
		s.beforeClose(s.conn)
	}
	err := s.conn.Close(ctx)
	// After a timeout pgx cancels the query in the background. The server's session lasts until then.
	select {
	case <-s.conn.PgConn().CleanupDone():
	case <-ctx.Done():
	}
	return err
}

// loggingIn marks the context of a login. pgx's only other dial is for a cancel request.
type loggingIn struct{}

// login is the pool's [loop.Contact.Dial].
func (p *Pool) login(ctx context.Context) (loop.Link, error) {
	cfg := p.config.ConnConfig.Copy()
	if hook := p.config.BeforeConnect; hook != nil {
		if err := hook(ctx, cfg); err != nil {
			return loop.Link{}, err
		}
	}
	p.dialThroughLoop(&cfg.Config)
	conn, err := p.connectMakingRoom(context.WithValue(ctx, loggingIn{}, true), cfg)
	if err != nil {
		return loop.Link{}, err
	}
	if hook := p.config.AfterConnect; hook != nil {
		if err := hook(ctx, conn); err != nil {
			conn.Close(ctx)
			return loop.Link{}, err
		}
	}
	s := &session{conn: conn, beforeClose: p.config.BeforeClose, idleSince: time.Now(), returned: make(chan struct{})}
	if lifetime := p.config.MaxConnLifetime; lifetime > 0 {
		s.expires = s.idleSince.Add(lifetime + rand.N(max(p.config.MaxConnLifetimeJitter, 1)))
	}
	return loop.Link{Conn: conn.PgConn().Conn(), Session: s, IdleTimeout: p.config.MaxConnIdleTime}, nil
}

// dialThroughLoop puts every socket of one connection under the cap.
func (p *Pool) dialThroughLoop(cfg *pgconn.Config) {
	dial := cfg.DialFunc
	if isDefaultDial(cfg) {
		dial = p.loop.DialContext
		// With target_session_attrs, pgx must see each address of a name to find the right server.
		if isDefaultLookup(cfg) && cfg.ValidateConnect == nil {
			cfg.LookupFunc = func(_ context.Context, host string) ([]string, error) { return []string{host}, nil }
		}
	}
	cfg.DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error) {
		if ctx.Value(loggingIn{}) != nil {
			return dial(ctx, network, addr)
		}
		// The prefix keeps the name from matching the patterns of the peer's own class.
		return p.loop.Open(ctx, "cancel "+p.name, loop.Contact{Class: cancelClass, Dial: func(ctx context.Context) (loop.Link, error) {
			conn, err := dial(ctx, network, addr)
			return loop.Link{Conn: conn}, err
		}})
	}
}
