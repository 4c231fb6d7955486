package databases

import (
	"database/sql"
	"testing"
)

func TestIdleSessionsMakeRoomOnAFullServer(t *testing.T) {
	const room = 12
	forEachBackend(t, 10*room, func(r rig) {
		if r.dialect == mariaDB {
			r.exec(r.monitor, "SET GLOBAL max_connections = 12")
			defer r.exec(r.monitor, "SET GLOBAL max_connections = 1000")
		} else {
			// A restart is much quicker than a second server.
			change := func(query string) {
				admin := sql.OpenDB(r.connectorFor(r.admin))
				defer admin.Close()
				r.exec(admin, query)
				r.must(r.server.Restart())
			}
			change("ALTER SYSTEM SET max_connections = 12")
			defer change("ALTER SYSTEM RESET max_connections")
		}
		for tenant := range 2 * room {
			r.must(r.ask(r.open(tenant), tenant, 0))
		}
	})
}
