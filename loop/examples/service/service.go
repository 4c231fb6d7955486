package main

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"github.com/berth/berth/loop"
	"github.com/berth/berth/loop/httppool"
	"github.com/berth/berth/loop/sqlpool"
)

// A tenant has a database of its own, and a URL that hears of each order.
type tenant struct {
	name, webhook string
	connector     driver.Connector
}

// A service takes orders for its tenants.
type service struct {
	accounts map[string]account
	webhooks *http.Client
	log      *slog.Logger
}

type account struct {
	db      *sql.DB
	webhook string
}

func newService(l *loop.Loop, tenants []tenant, log *slog.Logger) *service {
	s := &service{accounts: map[string]account{}, log: log}
	for _, t := range tenants {
		db := sqlpool.OpenDB(l, "pg/"+t.name, t.connector) // opens nothing yet
		s.accounts[t.name] = account{db, t.webhook}
	}
	s.webhooks = httppool.NewClient(l)
	s.webhooks.Timeout = 2 * time.Second
	return s
}

func (s *service) routes() http.Handler {
	routes := http.NewServeMux()
	routes.HandleFunc("POST /{tenant}/orders/{item}", s.order)
	return routes
}

func (s *service) order(w http.ResponseWriter, r *http.Request) {
	a, known := s.accounts[r.PathValue("tenant")]
	if !known {
		http.NotFound(w, r)
		return
	}
	ctx, cancel := context.WithTimeout(r.Context(), 5*time.Second)
	defer cancel()

	var id int
	err := a.db.QueryRowContext(ctx, "insert into orders (item) values ($1) returning id", r.PathValue("item")).Scan(&id)
	if err != nil {
		s.log.Error("order failed", "error", err) // says what the query waited for
		status := http.StatusInternalServerError
		if _, noConnection := errors.AsType[*loop.CheckoutError](err); noConnection {
			status = http.StatusServiceUnavailable // the query was not sent, so a retry is safe
		}
		http.Error(w, http.StatusText(status), status)
		return
	}
	err = s.announce(ctx, a.webhook, id)
	if err != nil {
		s.log.Warn("webhook failed", "error", err)
	}
	fmt.Fprintf(w, "order %d, webhook delivered: %t\n", id, err == nil)
}

func (s *service) announce(ctx context.Context, url string, id int) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader(fmt.Sprint("order ", id)))
	if err != nil {
		return err
	}
	resp, err := s.webhooks.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close() // gives the connection back
	if resp.StatusCode >= 300 {
		return errors.New(resp.Status)
	}
	return nil
}

func (s *service) close() (err error) {
	for _, a := range s.accounts {
		err = errors.Join(err, a.db.Close())
	}
	return err
}
