package echo

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"syscall"
	"time"
)

// Ports is how many loopback ports the servers share. A port for each peer
// would take thousands from the rest of the machine.
const Ports = 8

const startTimeout = 30 * time.Second

// Servers is a child process and the ports that it answers on. The parent keeps
// the listening sockets, so that no stranger gets a port while the child is down.
// Addr may be called from any goroutine, and the rest from one at a time.
type Servers struct {
	addrs     []string
	listeners []*os.File
	child     *exec.Cmd
}

// Start runs this program again as the servers and waits until they answer.
func Start() (*Servers, error) {
	s := &Servers{}
	if err := s.start(); err != nil {
		s.Close()
		return nil, fmt.Errorf("starting the echo servers: %w", err)
	}
	return s, nil
}

func (s *Servers) start() error {
	for range Ports {
		ln, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
		if err != nil {
			return err
		}
		file, err := ln.File()
		ln.Close()
		if err != nil {
			return err
		}
		s.addrs, s.listeners = append(s.addrs, ln.Addr().String()), append(s.listeners, file)
	}
	if err := s.Restart(); err != nil {
		return err
	}
	conn, err := net.DialTimeout("tcp", s.Addr(Ports-1), startTimeout)
	if err != nil {
		return err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(startTimeout))
	return Request{}.Exchange(conn)
}

// Addr returns where the peer with this number listens.
func (s *Servers) Addr(peer int) string { return s.addrs[peer%Ports] }

// Restart starts a new child, after killing the present one if there is one.
func (s *Servers) Restart() error {
	s.Kill()
	program, err := os.Executable()
	if err != nil {
		return err
	}
	child := exec.Command(program)
	child.Env = append(os.Environ(), childVariable+"=1")
	child.ExtraFiles, child.Stderr = s.listeners, os.Stderr
	// In its own group the child misses a Ctrl-C, and serves until the parent is done.
	child.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if _, err := child.StdinPipe(); err != nil {
		return err
	}
	if err := child.Start(); err != nil {
		return err
	}
	s.child = child
	return nil
}

// Kill sends the child SIGKILL and waits for it. Its connections die, and new
// ones queue unanswered until [Servers.Restart].
func (s *Servers) Kill() {
	if s.child != nil {
		_ = s.child.Process.Kill()
		_ = s.child.Wait() // reports the kill
		s.child = nil
	}
}

// Close kills the child and gives up the ports.
func (s *Servers) Close() {
	s.Kill()
	for _, ln := range s.listeners {
		ln.Close()
	}
}
