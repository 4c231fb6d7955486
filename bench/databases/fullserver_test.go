package databases

import (
	"database/sql"
	"testing"

	"github.com/berth/berth/bench/servers"
)

func TestIdleSessionsMakeRoomOnAFullServer(t *testing.T) {
	const room = 12
	forEachBackend(t, 10*room, func(r rig) {
		if r.dialect == mariaDB {
			r.exec(r.monitor, "SET GLOBAL max_connections = 12")
			defer r.exec(r.monitor, "SET GLOBAL max_connections = 1000")
		} else {
			small := servers.ForTest(r.T, func() (*servers.Server, error) { return servers.Postgres(password, "max_connections=12") })
			r.dialect = &dialect{server: small, admin: r.admin, addTenants: r.addTenants, who: r.who, databaseOf: r.databaseOf}
			admin := sql.OpenDB(r.connectorFor(r.admin))
			r.exec(admin, r.addTenants)
			admin.Close()
		}
		for tenant := range 2 * room {
			r.must(r.ask(r.open(tenant), tenant, 0))
		}
	})
}
