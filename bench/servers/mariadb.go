package servers

import (
	"fmt"
	"os"
)

// MariaDB starts a new server whose user "admin" may do anything. It has no databases yet.
func MariaDB(password string) (*Server, error) {
	program, err := find("mariadbd", "mariadb-server", "/usr/sbin/mariadbd")
	if err != nil {
		return nil, err
	}
	install, err := find("mariadb-install-db", "mariadb-server")
	if err != nil {
		return nil, err
	}
	return launch(1, func(s *Server, addrs []string) error {
		users := fmt.Sprintf("GRANT ALL ON *.* TO admin@'127.0.0.1' IDENTIFIED BY %q WITH GRANT OPTION;\n", password)
		if err := s.write("users.sql", []byte(users)); err != nil {
			return err
		}
		if os.Geteuid() == 0 { // which MariaDB refuses to run as
			if err := s.handTo("nobody", ".", "users.sql"); err != nil {
				return err
			}
		}
		common := []string{"--no-defaults", "--datadir=" + s.path("data"), "--skip-name-resolve", "--innodb-log-file-size=4M", "--debug-no-sync"}
		s.Addrs = addrs
		s.args = append(append([]string{program}, common...), "--bind-address=127.0.0.1", "--port="+portOf(addrs[0]),
			"--socket="+s.path("socket"), "--init-file="+s.path("users.sql"), "--max-connections=1000")
		s.ready = func() bool { return s.logged("ready for connections") }
		out, err := s.command(append(append([]string{install}, common...), "--skip-test-db")...).CombinedOutput()
		if err != nil {
			return fmt.Errorf("mariadb-install-db: %w\n%s", err, out)
		}
		return nil
	})
}
