package servers

import (
	"bytes"
	"os"
	"path/filepath"
)

const logFile = "server.log"

func (s *Server) path(name string) string { return filepath.Join(s.dir, name) }

func (s *Server) write(name string, data []byte) error {
	return os.WriteFile(s.path(name), data, 0o600)
}

// read returns nothing for a file that the server has not written yet.
func (s *Server) read(name string) []byte {
	data, _ := os.ReadFile(s.path(name))
	return data
}

func (s *Server) logged(text string) bool { return bytes.Contains(s.read(logFile), []byte(text)) }
