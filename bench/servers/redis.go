package servers

// Redis starts a server that stores nothing on disk. An empty password means none.
// args are further arguments, such as "--cluster-enabled", "yes".
func Redis(password string, withTLS bool, args ...string) (*Server, error) {
	program, err := find("redis-server", "redis-server")
	if err != nil {
		return nil, err
	}
	return launch(2, func(s *Server, addrs []string) error {
		s.Addrs = addrs[:1]
		s.args = []string{program, "--bind", "127.0.0.1", "--port", portOf(addrs[0]), "--save", "", "--requirepass", password}
		s.args = append(s.args, args...)
		s.ready = func() bool { return s.logged("Ready to accept connections") }
		if !withTLS {
			return nil
		}
		s.TLSAddr = addrs[1]
		s.args = append(s.args, "--tls-port", portOf(s.TLSAddr), "--tls-auth-clients", "no",
			"--tls-cert-file", certFile, "--tls-key-file", keyFile)
		return s.writeCertificate()
	})
}
