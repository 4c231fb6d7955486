// Package servers runs Redis, PostgreSQL, PgBouncer, MariaDB, MongoDB and nginx on free loopback
// ports, each in a process and a temporary folder of its own, as root or as a plain user.
// It is for the tests and benchmarks of berth's modules, and may change at any time.
package servers

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"
)

const (
	startTimeout = time.Minute
	// startTries allows for another process taking a port before the server binds it.
	startTries = 3
)

// ErrNotInstalled says that a server's program was not found.
var ErrNotInstalled = errors.New("not installed")

// Server is a running server. Its methods are for one goroutine at a time.
type Server struct {
	// Addrs speak plain text, unless NginxConfig.Secure was set. TLSAddr
	// and HTTP2Addr are set if TLS was asked for.
	Addrs              []string
	TLSAddr, HTTP2Addr string

	dir   string
	args  []string
	user  *syscall.Credential
	halt  syscall.Signal
	ready func() bool

	process *os.Process
	exited  chan struct{}
}

// Addr returns the first of Addrs.
func (s *Server) Addr() string { return s.Addrs[0] }

// find returns the path of a program that is on PATH or matches one of patterns.
func find(name, debianPackage string, patterns ...string) (string, error) {
	if path, err := exec.LookPath(name); err == nil {
		return path, nil
	}
	for _, pattern := range patterns {
		if paths, _ := filepath.Glob(pattern); len(paths) > 0 {
			return paths[len(paths)-1], nil
		}
	}
	return "", fmt.Errorf("%s is %w; on Debian: apt-get install %s", name, ErrNotInstalled, debianPackage)
}

// launch has configure fill in a server for a new folder and free ports, and starts it.
func launch(ports int, configure func(s *Server, addrs []string) error) (*Server, error) {
	if err := bequeathDescriptorLimit(); err != nil {
		return nil, err
	}
	for try := 1; ; try++ {
		addrs, err := freeAddrs(ports)
		if err != nil {
			return nil, err
		}
		s := &Server{halt: syscall.SIGKILL}
		if s.dir, err = os.MkdirTemp("", "berth-server"); err != nil {
			return nil, err
		}
		if err = configure(s, addrs); err == nil {
			err = s.start()
		}
		if err == nil {
			return s, nil
		}
		portTaken := s.logged("Address already in use")
		if s.Stop(); !portTaken || try == startTries {
			return nil, err
		}
	}
}

// bequeathDescriptorLimit stops Go from giving children the lower limit that this
// process was started with.
func bequeathDescriptorLimit() error {
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		return err
	}
	return syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit)
}

func freeAddrs(n int) ([]string, error) {
	addrs := make([]string, n)
	for i := range addrs {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, fmt.Errorf("finding %d free ports: %w", n, err)
		}
		defer listener.Close()
		addrs[i] = listener.Addr().String()
	}
	return addrs, nil
}

func portOf(addr string) string {
	_, port, _ := net.SplitHostPort(addr)
	return port
}

func (s *Server) command(args ...string) *exec.Cmd {
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Dir, cmd.Env = s.dir, append(os.Environ(), "LC_ALL=C")
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: s.user}
	haltWithParent(cmd.SysProcAttr, s.halt)
	return cmd
}

func (s *Server) start() error {
	log, err := os.Create(s.path(logFile))
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := s.command(s.args...)
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Start(); err != nil {
		return err
	}
	exited := make(chan struct{})
	s.process, s.exited = cmd.Process, exited
	go func() {
		cmd.Wait()
		close(exited)
	}()
	for timeout := time.After(startTimeout); !s.ready(); {
		select {
		case <-time.After(5 * time.Millisecond):
		case <-exited:
			return fmt.Errorf("%s exited:\n%s", s.args[0], s.read(logFile))
		case <-timeout:
			return fmt.Errorf("%s is not ready after %v:\n%s", s.args[0], startTimeout, s.read(logFile))
		}
	}
	return nil
}

func (s *Server) kill() {
	if s.process != nil {
		s.process.Signal(s.halt)
		<-s.exited
	}
}

// Restart kills the server and starts it again on the same addresses.
func (s *Server) Restart() error {
	s.kill()
	return s.start()
}

// Stop kills the server and removes its folder.
func (s *Server) Stop() {
	s.kill()
	os.RemoveAll(s.dir)
}
