package loop_test

import (
	"context"
	"database/sql/driver"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/berth/berth/loop"
	"github.com/berth/berth/loop/httppool"
	"github.com/berth/berth/loop/sqlpool"
)

type waitLogKey struct{}

// logWaits is a wait hook that appends to the list in the checkout's context.
var logWaits = loop.WithWaitHook(func(ctx context.Context, w loop.Wait) {
	if log, ok := ctx.Value(waitLogKey{}).(*[]loop.Wait); ok {
		*log = append(*log, w)
	}
})

func withWaitLog(ctx context.Context) (context.Context, *[]loop.Wait) {
	log := new([]loop.Wait)
	return context.WithValue(ctx, waitLogKey{}, log), log
}

func TestWaitHookReportsColdCheckoutsOnlyAndHidesPasswords(t *testing.T) {
	r := start(t, capped(1), echoServer(t).forAll(), logWaits)
	ctx, log := withWaitLog(t.Context())
	for range 3 {
		conn, err := r.Checkout(ctx, "db://me:secret@host")
		check(t, err)
		conn.Release()
	}
	if len(*log) != 1 || (*log)[0].Err != nil || !strings.Contains((*log)[0].Peer, "host") || strings.Contains((*log)[0].Peer, "secret") {
		t.Errorf("got %+v", *log)
	}
}

func TestWaitHookSeesEveryWayOfWaitingForASlot(t *testing.T) {
	web := httptest.NewServer(http.NotFoundHandler())
	defer web.Close()
	ways := map[string]func(context.Context, *loop.Loop) error{
		"Checkout": func(ctx context.Context, l *loop.Loop) error {
			_, err := l.Checkout(ctx, "other")
			return err
		},
		"DialContext": func(ctx context.Context, l *loop.Loop) error {
			conn, err := l.DialContext(ctx, "tcp", web.Listener.Addr().String())
			if err == nil {
				conn.Close()
			}
			return err
		},
		"httppool": func(ctx context.Context, l *loop.Loop) error {
			req, _ := http.NewRequestWithContext(ctx, http.MethodGet, web.URL, nil)
			resp, err := httppool.NewTransport(l).RoundTrip(req)
			if err == nil {
				resp.Body.Close()
			}
			return err
		},
		"sqlpool": func(ctx context.Context, l *loop.Loop) error {
			db := sqlpool.OpenDB(l, "tenant", emptyDatabase{})
			defer db.Close()
			return db.PingContext(ctx)
		},
	}
	for name, wait := range ways {
		for ending, granted := range map[string]bool{"granted": true, "cancelled": false} {
			t.Run(name+"/"+ending, func(t *testing.T) {
				r := start(t, capped(1), echoServer(t).forAll(), logWaits)
				held := r.checkout("holder")
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				ctx, log := withWaitLog(ctx)
				result := aside(func() error { return wait(ctx, r.Loop) })
				r.untilWaiting(loop.StageSlot, 1)
				if granted {
					held.Release()
				} else {
					cancel()
				}
				if err := receive(t, result); (err == nil) != granted || len(*log) != 1 {
					t.Fatalf("got %v and %+v", err, *log)
				}
				if w := (*log)[0]; w.Duration <= 0 || (w.Err == nil) != granted || !granted && (w.Stage != loop.StageSlot || !errors.Is(w.Err, context.Canceled)) {
					t.Errorf("got %+v", w)
				}
			})
		}
	}
}

// emptyDatabase is a connector, and its connection, that can only be pinged.
type emptyDatabase struct{}

func (emptyDatabase) Connect(context.Context) (driver.Conn, error) { return emptyDatabase{}, nil }
func (emptyDatabase) Driver() driver.Driver                        { return nil }
func (emptyDatabase) Ping(context.Context) error                   { return nil }
func (emptyDatabase) Prepare(string) (driver.Stmt, error)          { return nil, errors.ErrUnsupported }
func (emptyDatabase) Begin() (driver.Tx, error)                    { return nil, errors.ErrUnsupported }
func (emptyDatabase) Close() error                                 { return nil }
