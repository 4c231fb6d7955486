package servers

import (
	"fmt"
	"os"
	"strings"
)

// NginxConfig describes one virtual server.
type NginxConfig struct {
	// Ports is how many plain ports it has, and Connections how many clients it
	// must hold at once. Both have a small default.
	Ports, Connections int
	// TLS adds a port for HTTP/1.1 and one for HTTP/2, both with TLS 1.3 only.
	TLS bool
	// Secure makes Ports speak TLS 1.3 in place of plain text, with HTTP/2 on offer.
	Secure bool
	// Directives go into the server block.
	Directives string
	// Files are put in the root folder.
	Files map[string][]byte
}

// Without a master process nginx does not change its user, and leaves no worker
// behind when it is killed.
const nginxConfig = `daemon off;
master_process off;
pid nginx.pid;
error_log stderr;
events { worker_connections %d; multi_accept on; }
http {
	access_log off;
	client_body_temp_path temp;
	proxy_temp_path temp;
	fastcgi_temp_path temp;
	uwsgi_temp_path temp;
	scgi_temp_path temp;
	client_header_timeout 1h;
	keepalive_timeout 1h;
	keepalive_requests 1000000000;
	server {
		root files;
		%s
	}
}
`

// Nginx starts a server that never closes a connection unless Directives say so.
func Nginx(cfg NginxConfig) (*Server, error) {
	program, err := find("nginx", "nginx", "/usr/sbin/nginx")
	if err != nil {
		return nil, err
	}
	return launch(max(cfg.Ports, 1)+2, func(s *Server, addrs []string) error {
		s.Addrs = addrs[2:]
		s.args = []string{program, "-p", s.dir + "/", "-c", "nginx.conf", "-e", "stderr"}
		// The file is written once all ports are listening.
		s.ready = func() bool { return strings.TrimSpace(string(s.read("nginx.pid"))) == fmt.Sprint(s.process.Pid) }

		var block strings.Builder
		var protocols string
		if cfg.Secure {
			protocols = " ssl http2"
		}
		for _, addr := range s.Addrs {
			fmt.Fprintf(&block, "listen %s%s backlog=4096;\n", addr, protocols)
		}
		if cfg.TLS {
			s.TLSAddr, s.HTTP2Addr = addrs[0], addrs[1]
			fmt.Fprintf(&block, "listen %s ssl; listen %s ssl http2;\n", s.TLSAddr, s.HTTP2Addr)
		}
		if cfg.TLS || cfg.Secure {
			fmt.Fprintf(&block, "ssl_protocols TLSv1.3; ssl_certificate %s; ssl_certificate_key %s;\n", certFile, keyFile)
			if err := s.writeCertificate(); err != nil {
				return err
			}
		}
		if err := os.Mkdir(s.path("files"), 0o700); err != nil {
			return err
		}
		for name, data := range cfg.Files {
			if err := s.write("files/"+name, data); err != nil {
				return err
			}
		}
		// nginx counts its listeners too, and sheds idle clients as it nears the limit.
		limit := (len(addrs)+cfg.Connections)*5/4 + 512
		return s.write("nginx.conf", fmt.Appendf(nil, nginxConfig, limit, block.String()+cfg.Directives))
	})
}
