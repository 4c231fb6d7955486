package servers

import (
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
)

// PgBouncer starts one in transaction mode, in front of a server from [Postgres]. Each of
// tenants is a database of its own to it. All of them together get at most sessions.
func PgBouncer(postgresAddr, password string, tenants []string, sessions int) (*Server, error) {
	program, err := find("pgbouncer", "pgbouncer", "/usr/sbin/pgbouncer")
	if err != nil {
		return nil, err
	}
	host, port, err := net.SplitHostPort(postgresAddr)
	if err != nil {
		return nil, err
	}
	return launch(1, func(s *Server, addrs []string) error {
		var config strings.Builder
		fmt.Fprintf(&config, `[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %s
unix_socket_dir =
auth_type = trust
auth_file = users
pool_mode = transaction
max_client_conn = 10000
default_pool_size = %d
max_user_connections = %[2]d
log_connections = 0
log_disconnections = 0
[databases]
`, portOf(addrs[0]), sessions)
		for _, tenant := range tenants {
			fmt.Fprintf(&config, "%s = host=%s port=%s dbname=postgres application_name=%[1]s\n", tenant, host, port)
		}
		s.Addrs, s.args = addrs, []string{program, "pgbouncer.ini"}
		s.ready = func() bool { return s.logged("process up") }
		err := errors.Join(s.write("pgbouncer.ini", []byte(config.String())), s.write("users", fmt.Appendf(nil, "%q %q\n", "postgres", password)))
		if err == nil && os.Geteuid() == 0 { // which PgBouncer refuses to run as
			err = s.handTo("nobody", ".", "pgbouncer.ini", "users")
		}
		return err
	})
}
