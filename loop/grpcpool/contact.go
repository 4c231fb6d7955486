package grpcpool

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"path/filepath"
	"strings"

	"github.com/berth/berth/loop"
)

// contactFor says how to reach addr, which a resolver has given: with the user's dialer,
// through a proxy, or directly. Follows[0] is the peer's name without its tag.
func (s *settings) contactFor(l *loop.Loop, addr string) loop.Contact {
	network, place := s.locate(addr)
	c := loop.Contact{Class: class, Network: network, Addrs: []string{place}, Follows: []string{"grpc://" + place}}
	if name := "grpc://" + withDefaults(s.target.Endpoint()); s.target.URL.Scheme == "dns" && name != c.Follows[0] {
		c.Follows = append(c.Follows, name)
	}
	if s.dialer != nil {
		c.Dial = dialWith("WithContextDialer", s.dialer, s.forDialer(addr))
	} else if network == "tcp" {
		if proxy, err := s.proxyFor(place); err != nil {
			c.Dial = func(context.Context) (loop.Link, error) { return loop.Link{}, loop.Permanent(err) }
		} else if proxy != nil {
			c.Dial = dialWith("HTTPS_PROXY", tunnel{l, proxy, s.userAgent}.dial, place)
		}
	}
	return c
}

// locate reads a resolver's address as grpc-go's own dialer does.
func (s *settings) locate(addr string) (network, place string) {
	if scheme := s.target.URL.Scheme; scheme == "unix" || scheme == "unix-abstract" {
		return "unix", addr
	}
	if u, err := url.Parse(addr); err == nil && u.Scheme == "unix" {
		return "unix", cmp.Or(u.Path, u.Opaque, u.Host)
	}
	return "tcp", withDefaults(addr)
}

// forDialer spells a resolver's address as grpc-go does for a user's dialer.
func (s *settings) forDialer(addr string) string {
	switch network, place := s.locate(addr); {
	case network != "unix" || place != addr:
		return addr
	case filepath.IsAbs(addr):
		return "unix://" + addr
	}
	return "unix:" + addr
}

// dialWith returns a [loop.Contact.Dial] that dials addr, or else the addresses in the
// peer's settings. option is what the user knows dial by.
func dialWith(option string, dial func(context.Context, string) (net.Conn, error), addr string) func(context.Context) (loop.Link, error) {
	return func(ctx context.Context) (link loop.Link, err error) {
		addrs := []string{addr}
		if c, ok := loop.ConfiguredContact(ctx); ok {
			if c.Dial != nil || c.Handshake != nil || c.LocalAddr != "" || c.Kind != loop.Direct || c.Network == "unix" {
				return link, loop.Permanent(fmt.Errorf("%s cannot be used with a peer whose settings have a Dial, a Handshake, a local address, a punch or a Unix socket; remove one of them", option))
			}
			addrs = c.Addrs
		}
		for _, addr := range addrs {
			if link.Conn, err = dial(ctx, addr); err == nil {
				break
			}
		}
		return link, err
	}
}

// proxyFor returns the proxy that grpc-go would use for addr, or nil. It uses none
// for a target that the environment exempts, whatever that resolves to.
func (s *settings) proxyFor(addr string) (proxy *url.URL, err error) {
	if !s.useProxy || s.dialer != nil {
		return nil, nil
	}
	name := s.target.Endpoint()
	if s.target.URL.Scheme == "dns" {
		name = withDefaults(name)
	}
	for _, host := range []string{name, addr} {
		if proxy, err = http.ProxyFromEnvironment(&http.Request{URL: &url.URL{Scheme: "https", Host: host}}); err != nil {
			return nil, errors.New("HTTPS_PROXY is not a valid URL") // err would show its password
		} else if proxy == nil {
			break
		}
	}
	return proxy, nil
}

// A tunnel reaches servers through an HTTP proxy.
type tunnel struct {
	loop      *loop.Loop
	proxy     *url.URL
	userAgent string
}

// maxProxyReply bounds the header of a proxy's answer.
const maxProxyReply = 16 << 10

func (t tunnel) dial(ctx context.Context, addr string) (net.Conn, error) {
	conn, err := t.loop.DialContext(ctx, "tcp", withDefaults(t.proxy.Host))
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	if err = t.open(conn, addr); !stop() {
		err = ctx.Err()
	}
	if err != nil {
		conn.Close()
		return nil, fmt.Errorf("proxy %s: %w", t.proxy.Host, err)
	}
	return conn, nil
}

func (t tunnel) open(conn net.Conn, addr string) error {
	req := &http.Request{Method: http.MethodConnect, URL: &url.URL{Host: addr}, Header: http.Header{"User-Agent": {t.userAgent}}}
	if user := t.proxy.User; user != nil {
		password, _ := user.Password()
		req.Header.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password)))
	}
	if err := req.Write(conn); err != nil {
		return err
	}
	// What follows the header is the server's, so read no byte beyond it.
	var header bytes.Buffer
	for !bytes.HasSuffix(header.Bytes(), []byte("\n\r\n")) && !bytes.HasSuffix(header.Bytes(), []byte("\n\n")) {
		if header.Len() == maxProxyReply {
			return fmt.Errorf("its answer has a header of over %d bytes", maxProxyReply)
		}
		if _, err := io.CopyN(&header, conn, 1); err != nil {
			return err
		}
	}
	resp, err := http.ReadResponse(bufio.NewReader(&header), req)
	if err == nil && resp.StatusCode != http.StatusOK {
		err = loop.Permanent(fmt.Errorf("it answered CONNECT with %q", strings.TrimSpace(resp.Status)))
	}
	return err
}
