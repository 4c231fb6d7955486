package pgxpool

import (
	"net"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/berth/berth/loop/internal/looptest"
	"github.com/berth/berth/loop/internal/storetest"
)

// This fails if pgx changes its defaults, or Go its method values.
func TestPgxsOwnFunctionsAreToldFromAUsers(t *testing.T) {
	for _, params := range []string{"host=127.0.0.1", "host=127.0.0.1 connect_timeout=5"} {
		cfg, err := pgconn.ParseConfig(params)
		looptest.Check(t, err)
		looptest.Equal(t, "pgx's DialFunc", isDefaultDial(cfg), true)
		looptest.Equal(t, "pgx's LookupFunc", isDefaultLookup(cfg), true)
		for _, dial := range []pgconn.DialFunc{
			(&net.Dialer{LocalAddr: new(net.TCPAddr)}).DialContext, (&net.Dialer{Timeout: time.Second}).DialContext, new(storetest.Dialer).DialContext, nil,
		} {
			cfg.DialFunc = dial
			looptest.Equal(t, "a user's DialFunc", isDefaultDial(cfg), false)
		}
		cfg.LookupFunc = (&net.Resolver{PreferGo: true}).LookupHost
		looptest.Equal(t, "a user's LookupFunc", isDefaultLookup(cfg), false)
	}
}
