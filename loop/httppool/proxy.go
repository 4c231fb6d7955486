package httppool

import (
	"bufio"
	"context"
	"encoding/base64"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"

	"github.com/berth/berth/loop/httppool/internal/socks"
)

// passProxy has the proxy at conn connect it to the origin. It sets no deadline,
// because the pool closes the socket when the try ends.
func (r *route) passProxy(ctx context.Context, conn net.Conn) error {
	if r.usesSOCKS() {
		return r.blameProxy(socks.Connect(conn, r.proxy.User, r.origin))
	}
	req, err := r.connectRequest(ctx)
	if err != nil {
		return err
	}
	if err := req.Write(conn); err != nil {
		return r.blameProxy(err)
	}
	// The buffer takes nothing from the tunnel: a TLS server waits for the client to speak.
	limited := &io.LimitedReader{R: conn, N: r.settings.MaxResponseHeaderBytes}
	resp, err := http.ReadResponse(bufio.NewReader(limited), req)
	if err != nil {
		if limited.N <= 0 {
			err = r.headerTooBig()
		} else if limited.N == r.settings.MaxResponseHeaderBytes && err == io.ErrUnexpectedEOF {
			// A proxy that has not read the request resets the connection. This one chose to close it.
			err = proxyRefusal{error: fmt.Errorf("the proxy hung up on CONNECT: %w", err)}
		}
		return r.blameProxy(err)
	}
	if hook := r.settings.OnProxyConnectResponse; hook != nil {
		if err := hook(ctx, r.proxy, req, resp); err != nil {
			return err
		}
	}
	return r.blameProxy(tunnelRefusal(resp))
}

func (r *route) connectRequest(ctx context.Context) (*http.Request, error) {
	extra := r.settings.ProxyConnectHeader
	if get := r.settings.GetProxyConnectHeader; get != nil {
		var err error
		if extra, err = get(ctx, r.proxy, r.origin); err != nil {
			return nil, err
		}
	}
	req := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: r.origin}, Host: r.origin, Header: http.Header{}}
	maps.Copy(req.Header, extra)
	r.authorize(req.Header)
	return req, nil
}

// tunnelRefusal returns nil if resp, the answer to CONNECT, opens the tunnel.
func tunnelRefusal(resp *http.Response) error {
	code := resp.StatusCode
	if code/100 == 2 {
		return nil
	}
	retryable := code/100 == 5 || code == http.StatusRequestTimeout || code == http.StatusTooManyRequests
	return proxyRefusal{fmt.Errorf("the proxy answered CONNECT with %.100q", resp.Status), retryable}
}

func (r *route) authorize(h http.Header) {
	if user := r.proxy.User; user != nil {
		password, _ := user.Password()
		h.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password)))
	}
}
