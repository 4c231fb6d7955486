package httppool

import (
	"bufio"
	"context"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"

	"github.com/berth/berth/loop"
)

// passProxy leaves link ready for the server's TLS or for requests. It sets no
// deadline, because the pool closes the socket when the try ends.
func (r *route) passProxy(ctx context.Context, link *loop.Link, s *session, trace *httptrace.ClientTrace) error {
	if r.usesSOCKS() {
		return socksConnect(link.Conn, r.proxy.User, r.origin)
	}
	if r.proxy.Scheme == "https" {
		if err := s.startTLS(ctx, link, r.tlsConfig(r.firstHop[0], true), trace); err != nil {
			return err
		}
	}
	if r.forwarded {
		return nil
	}
	return r.openTunnel(link.Conn)
}

func (r *route) openTunnel(conn net.Conn) error {
	req := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: r.origin}, Host: r.origin, Header: http.Header{}}
	r.authorize(req.Header)
	if err := req.Write(conn); err != nil {
		return err
	}
	// The buffer swallows nothing: a TLS server waits for the client to speak.
	resp, err := http.ReadResponse(bufio.NewReader(io.LimitReader(conn, maxHeaderBytes)), req)
	if err == nil && resp.StatusCode != http.StatusOK {
		err = fmt.Errorf("the proxy answered CONNECT with %.100q", resp.Status)
	}
	return err
}

func (r *route) authorize(h http.Header) {
	if user := r.proxy.User; user != nil {
		password, _ := user.Password()
		h.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password)))
	}
}
