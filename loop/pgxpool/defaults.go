package pgxpool

import (
	"net"
	"reflect"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/berth/berth/loop/internal/methodvalue"
)

// pgx.ParseConfig always fills in DialFunc and LookupFunc, with methods of a net.Dialer and a
// net.Resolver. A user's own are often the same methods, so only the receiver tells them apart.

// isDefaultDial allows for a Timeout, which is connect_timeout. pgx puts that on the context too.
func isDefaultDial(cfg *pgconn.Config) bool {
	d := methodvalue.Receiver[net.Dialer](cfg.DialFunc, new(net.Dialer).DialContext)
	return d != nil && (d.Timeout == 0 || d.Timeout == cfg.ConnectTimeout) && reflect.DeepEqual(*d, net.Dialer{Timeout: d.Timeout})
}

func isDefaultLookup(cfg *pgconn.Config) bool {
	return methodvalue.Receiver[net.Resolver](cfg.LookupFunc, net.DefaultResolver.LookupHost) == net.DefaultResolver
}
