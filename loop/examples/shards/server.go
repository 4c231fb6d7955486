package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
)

var errNoRedis = errors.New(`redis-server is not on PATH. Install it ("apt-get install redis-server" or "brew install redis"), or give the addresses of running servers`)

// A server is a redis-server process on loopback, with a temporary folder in
// which its data outlives a restart.
type server struct {
	addr, dir, config string
	cmd               *exec.Cmd
}

func startServer(password string) (*server, error) {
	if _, err := exec.LookPath("redis-server"); err != nil {
		return nil, errNoRedis
	}
	free, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return nil, err
	}
	free.Close()
	addr := free.Addr().(*net.TCPAddr)
	dir, err := os.MkdirTemp("", "berth-shard")
	if err != nil {
		return nil, err
	}
	s := &server{
		addr: addr.String(), dir: dir,
		config: fmt.Sprintf("bind 127.0.0.1\nport %d\nrequirepass %s\nappendonly yes\nappendfsync no\n", addr.Port, password),
	}
	if err := s.start(); err != nil {
		os.RemoveAll(dir)
		return nil, err
	}
	return s, nil
}

// start returns once the server is ready.
func (s *server) start() error {
	// The config goes through standard input to keep the password out of ps.
	s.cmd = exec.Command("redis-server", "-")
	s.cmd.Dir, s.cmd.Stdin = s.dir, strings.NewReader(s.config)
	log, err := s.cmd.StdoutPipe()
	if err != nil {
		return err
	}
	s.cmd.Stderr = s.cmd.Stdout
	if err := s.cmd.Start(); err != nil {
		return err
	}
	var said []string
	for lines := bufio.NewScanner(log); lines.Scan(); said = append(said, lines.Text()) {
		if strings.Contains(lines.Text(), "Ready to accept connections") {
			go io.Copy(io.Discard, log)
			return nil
		}
	}
	s.kill()
	return fmt.Errorf("redis-server did not start:\n%s", strings.Join(said, "\n"))
}

func (s *server) kill() {
	if s.cmd.Process != nil {
		s.cmd.Process.Kill()
		s.cmd.Wait()
	}
}

func (s *server) restart() error {
	s.kill()
	return s.start()
}

func (s *server) remove() {
	s.kill()
	os.RemoveAll(s.dir)
}
