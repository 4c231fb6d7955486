package program

import (
	"bufio"
	"context"
	"database/sql"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/redis/go-redis/v9"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/berth/berth/loop"
	"github.com/berth/berth/loop/grpcpool"
	"github.com/berth/berth/loop/httppool"
	"github.com/berth/berth/loop/mongopool"
	"github.com/berth/berth/loop/pgxpool"
	"github.com/berth/berth/loop/redispool"
	"github.com/berth/berth/loop/sqlpool"
)

// A program has one client of each kind and a server, all on one loop with no setting but the cap.
type program struct {
	*backends
	url                   string
	http                  *http.Client
	grpcs                 *grpcpool.Pool
	tenant, slowTenant    *sql.DB
	pgx                   *pgxpool.Pool
	cache, unreachedCache *redispool.Client
	documents             *mongo.Client
	// visitor is a client of the program's server, and so is outside the cap.
	visitor *http.Client
}

func newProgram(t *testing.T, l *loop.Loop, b *backends) *program {
	pg, err := pgx.ParseConfig(b.postgresURL())
	check(t, err)
	viaLoop := pg.Copy()
	viaLoop.DialFunc = sqlpool.NewDialer(l).DialContext
	p := &program{
		backends:       b,
		http:           httppool.NewClient(l),
		grpcs:          grpcpool.New(l, grpc.WithTransportCredentials(insecure.NewCredentials())),
		tenant:         sqlpool.OpenDB(l, "tenant", stdlib.GetConnector(*viaLoop)),
		slowTenant:     sqlpool.OpenDB(l, "slow tenant", stdlib.GetConnector(*viaLoop)),
		pgx:            pgxpool.New(l, "orders", pg),
		cache:          redispool.NewClient(l, &redis.Options{Addr: b.redis.Addr(), Password: password}),
		unreachedCache: redispool.NewClient(l, &redis.Options{Addr: b.mute, ContextTimeoutEnabled: true}),
		visitor:        &http.Client{Transport: &http.Transport{}},
	}
	p.documents, err = mongopool.Connect(l, "documents", options.Client().SetHosts(b.mongo.Addrs))
	check(t, err)

	ln, err := l.ListenContext(t.Context(), "tcp", "127.0.0.1:0")
	check(t, err)
	server := &http.Server{Handler: p}
	go httppool.Serve(server, ln)
	p.url = "http://" + ln.Addr().String()

	t.Cleanup(func() {
		server.Close()
		p.tenant.Close()
		p.slowTenant.Close()
		p.pgx.Close()
		p.cache.Close()
		p.unreachedCache.Close()
		_ = p.documents.Disconnect(context.Background())
	})
	return p
}

// ServeHTTP holds three slots at once: the client's, a transaction's and a webhook's.
func (p *program) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	err := pgx.BeginFunc(r.Context(), p.pgx, func(pgx.Tx) error { return echo(r.Context(), p.http, p.web, string(body)) })
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	_, _ = w.Write(body)
}

// A call does one piece of work, and fails unless the answer holds its own token.
type call func(ctx context.Context, token string) error

func (p *program) healthyCalls() map[string]call {
	return map[string]call{
		"nested": func(ctx context.Context, token string) error { return echo(ctx, p.visitor, p.url, token) },
		"http":   func(ctx context.Context, token string) error { return echo(ctx, p.http, p.web, token) },
		"sql": func(ctx context.Context, token string) error {
			var got string
			err := p.tenant.QueryRowContext(ctx, "select $1::text", token).Scan(&got)
			return answered(got, token, err)
		},
		"redis": func(ctx context.Context, token string) error {
			got, err := p.cache.Echo(ctx, token).Result()
			return answered(got, token, err)
		},
		"grpc":  func(ctx context.Context, _ string) error { return p.checkHealth(ctx, p.grpc) },
		"mongo": func(ctx context.Context, _ string) error { return p.documents.Ping(ctx, nil) },
	}
}

// hungCalls end only when their contexts do.
func (p *program) hungCalls() []call {
	return []call{
		func(ctx context.Context, token string) error { return echo(ctx, p.http, p.hungWeb[0], token) },
		func(ctx context.Context, _ string) error {
			_, err := p.slowTenant.ExecContext(ctx, "select pg_sleep(3600)")
			return err
		},
		func(ctx context.Context, _ string) error { return p.checkHealth(ctx, p.hungGRPC) },
		func(ctx context.Context, _ string) error { return p.unreachedCache.Ping(ctx).Err() },
		func(ctx context.Context, token string) error { return echo(ctx, p.http, p.hungWeb[1], token) },
	}
}

// streams run until their contexts end, and fail if they are cut off before.
func (p *program) streams() map[string]func(context.Context) error {
	return map[string]func(context.Context) error{
		"http": func(ctx context.Context) error {
			req, _ := http.NewRequestWithContext(ctx, http.MethodGet, p.web+"/stream", nil)
			resp, err := p.http.Do(req)
			if err != nil {
				return err
			}
			defer resp.Body.Close()
			lines := bufio.NewScanner(resp.Body)
			for n := 0; lines.Scan(); n++ {
				if lines.Text() != fmt.Sprint(n) {
					return fmt.Errorf("line %d is %q", n, lines.Text())
				}
			}
			return fmt.Errorf("it ended: %w", lines.Err())
		},
		"grpc": func(ctx context.Context) error {
			watch, err := grpc_health_v1.NewHealthClient(p.grpcs.Conn(p.grpc)).Watch(ctx, &grpc_health_v1.HealthCheckRequest{})
			for err == nil {
				_, err = watch.Recv()
			}
			return err
		},
		"redis": func(ctx context.Context) error {
			news := p.cache.Subscribe(ctx, "news")
			defer context.AfterFunc(ctx, func() { news.Close() })()
			for {
				if _, err := news.Receive(ctx); err != nil {
					return err
				}
			}
		},
		"listen": func(ctx context.Context) error {
			conn, err := p.pgx.Acquire(ctx)
			if err != nil {
				return err
			}
			defer conn.Release()
			for _, err = conn.Exec(ctx, "listen news"); err == nil; {
				_, err = conn.Conn().WaitForNotification(ctx)
			}
			return err
		},
	}
}

func (p *program) checkHealth(ctx context.Context, target string) error {
	_, err := grpc_health_v1.NewHealthClient(p.grpcs.Conn(target)).Check(ctx, &grpc_health_v1.HealthCheckRequest{})
	return err
}

func echo(ctx context.Context, c *http.Client, url, token string) error {
	req, _ := http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader(token))
	resp, err := c.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	got, err := io.ReadAll(resp.Body)
	return answered(string(got), token, err)
}

func answered(got, want string, err error) error {
	if err == nil && got != want {
		return fmt.Errorf("got %q for %q", got, want)
	}
	return err
}
