package servers

import (
	"errors"
	"fmt"
	"os/exec"
	"slices"
)

// Mongo starts a mongod with the given further arguments, such as "--replSet", "name".
// With TLS, its one address speaks nothing else.
func Mongo(withTLS bool, args ...string) (*Server, error) {
	program, err := exec.LookPath("mongod")
	if err != nil {
		return nil, fmt.Errorf("mongod is %w; conda-forge's package is mongodb", ErrNotInstalled)
	}
	return launch(1, func(s *Server, addrs []string) error {
		s.Addrs = addrs
		s.args = append([]string{
			program, "--dbpath", ".", "--bind_ip", "127.0.0.1", "--port", portOf(addrs[0]), "--nounixsocket",
			"--wiredTigerCacheSizeGB", "0.25", "--setParameter", "diagnosticDataCollectionEnabled=false",
		}, args...)
		s.ready = func() bool { return s.logged("Waiting for connections") }
		if !withTLS {
			return nil
		}
		const bothFile = "both.pem"
		s.TLSAddr = addrs[0]
		s.args = append(s.args, "--tlsMode", "requireTLS", "--tlsCertificateKeyFile", bothFile,
			"--tlsCAFile", certFile, "--tlsAllowConnectionsWithoutCertificates")
		err := s.writeCertificate()
		return errors.Join(err, s.write(bothFile, slices.Concat(s.read(certFile), s.read(keyFile))))
	})
}
