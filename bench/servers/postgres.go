package servers

import (
	"errors"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"
)

// Postgres starts a new cluster whose user and database are both "postgres".
// Each setting is a "name=value". With "ssl=on", its one address speaks TLS too.
func Postgres(password string, settings ...string) (*Server, error) {
	initdb, err := find("initdb", "postgresql", "/usr/lib/postgresql/*/bin/initdb")
	if err != nil {
		return nil, err
	}
	return launch(1, func(s *Server, addrs []string) error {
		if err := errors.Join(s.write("password", []byte(password)), s.writeCertificate()); err != nil {
			return err
		}
		if os.Geteuid() == 0 { // which PostgreSQL refuses to run as
			if err := s.handTo("nobody", ".", "password", certFile, keyFile); err != nil {
				return err
			}
		}
		// On SIGKILL it would leave its children and its shared memory behind.
		s.Addrs, s.halt = addrs, syscall.SIGQUIT
		s.args = []string{
			filepath.Join(filepath.Dir(initdb), "postgres"), "-D", "data", "-h", "127.0.0.1", "-p", portOf(addrs[0]),
			"-c", "unix_socket_directories=", "-c", "fsync=off",
			"-c", "ssl_cert_file=" + s.path(certFile), "-c", "ssl_key_file=" + s.path(keyFile),
		}
		for _, setting := range settings {
			s.args = append(s.args, "-c", setting)
		}
		s.ready = func() bool { return s.logged("ready to accept connections") }
		out, err := s.command(initdb, "-D", "data", "-U", "postgres", "--pwfile=password", "--auth=scram-sha-256", "--no-sync").CombinedOutput()
		if err != nil {
			return fmt.Errorf("initdb: %w\n%s", err, out)
		}
		return nil
	})
}

// handTo makes the server run as account, which then owns files.
func (s *Server) handTo(account string, files ...string) error {
	u, err := user.Lookup(account)
	if err != nil {
		return err
	}
	uid, err := strconv.Atoi(u.Uid)
	if err != nil {
		return err
	}
	gid, err := strconv.Atoi(u.Gid)
	if err != nil {
		return err
	}
	s.user = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
	for _, name := range files {
		if err := os.Chown(s.path(name), uid, gid); err != nil {
			return err
		}
	}
	return nil
}
