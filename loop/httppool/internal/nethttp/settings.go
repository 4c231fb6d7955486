// Package nethttp holds all that httppool assumes about the private parts of net/http
// and net: field names, function names and error texts. Each assumption has a test
// here that fails when a Go release breaks it.
package nethttp

import (
	"cmp"
	"fmt"
	"net/http"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"time"
)

//lint:file-ignore SA1019 Dial and DialTLS are deprecated, and still honoured

// defaultHeaderLimit is net/http's default for MaxResponseHeaderBytes.
const defaultHeaderLimit = 10 << 20

// honouredFields and ignoredFields are all the exported fields of http.Transport.
var (
	honouredFields = []string{
		"Proxy", "OnProxyConnectResponse", "ProxyConnectHeader", "GetProxyConnectHeader",
		"DialContext", "Dial", "DialTLSContext", "DialTLS",
		"TLSClientConfig", "TLSHandshakeTimeout", "TLSNextProto", "ForceAttemptHTTP2", "HTTP2", "Protocols",
		"DisableKeepAlives", "DisableCompression", "MaxConnsPerHost", "MaxResponseHeaderBytes",
		"IdleConnTimeout", "ResponseHeaderTimeout", "ExpectContinueTimeout",
	}
	ignoredFields = []string{"MaxIdleConns", "MaxIdleConnsPerHost", "WriteBufferSize", "ReadBufferSize"}
)

// DefaultSettings are http.DefaultTransport's, less those that the loop's config replaces.
func DefaultSettings() *http.Transport {
	s := &http.Transport{Proxy: http.ProxyFromEnvironment, ExpectContinueTimeout: time.Second, MaxResponseHeaderBytes: defaultHeaderLimit}
	s.Protocols = protocolsOf(s)
	return s
}

// CopySettings returns a copy of t with Protocols and the header limit filled
// in. Transport.Clone would change t, and the TLS config that t may share.
func CopySettings(t *http.Transport) (*http.Transport, error) {
	s := &http.Transport{}
	err := checkNextProtocols(t)
	for field, value := range reflect.ValueOf(t).Elem().Fields() {
		switch {
		case !field.IsExported() || value.IsZero():
		case slices.Contains(honouredFields, field.Name), slices.Contains(ignoredFields, field.Name):
			reflect.ValueOf(s).Elem().FieldByIndex(field.Index).Set(value)
		default:
			err = fmt.Errorf("httppool: http.Transport.%s is set, and this release cannot honour it", field.Name)
		}
	}
	s.Protocols, s.TLSNextProto = protocolsOf(t), nil
	s.ProxyConnectHeader = t.ProxyConnectHeader.Clone()
	if t.TLSClientConfig != nil {
		s.TLSClientConfig = t.TLSClientConfig.Clone()
		s.TLSClientConfig.NextProtos = CompleteNextProtos(t.TLSClientConfig.NextProtos, s.Protocols)
	}
	if t.HTTP2 != nil {
		s.HTTP2 = new(*t.HTTP2)
	}
	s.MaxResponseHeaderBytes = cmp.Or(max(t.MaxResponseHeaderBytes, 0), defaultHeaderLimit)
	return s, err
}

// checkNextProtocols accepts only the entries that Go's own HTTP/2 installs. Any
// other would take over the connection and pool it by itself.
func checkNextProtocols(t *http.Transport) error {
	for protocol, takeOver := range t.TLSNextProto {
		if takeOver == nil {
			continue
		}
		name := funcName(reflect.ValueOf(takeOver))
		if !strings.HasPrefix(name, "net/http.") && !strings.HasPrefix(name, "golang.org/x/net/http2.") {
			return fmt.Errorf("httppool: http.Transport.TLSNextProto has its own handler for %q, which cannot use pooled connections", protocol)
		}
	}
	return nil
}

// protocolsOf returns the protocols that net/http would use for t.
func protocolsOf(t *http.Transport) *http.Protocols {
	p := new(http.Protocols)
	p.SetHTTP1(true)
	switch {
	case t.Protocols != nil:
		*p = *t.Protocols
	case t.TLSNextProto != nil:
		p.SetHTTP2(t.TLSNextProto["h2"] != nil)
	default:
		customised := t.TLSClientConfig != nil || HasPlainDial(t) || HasTLSDial(t)
		p.SetHTTP2(t.ForceAttemptHTTP2 || !customised)
	}
	if !hasHTTP2() {
		p.SetHTTP2(false)
	}
	return p
}

// hasHTTP2 is false if GODEBUG or a build tag has taken HTTP/2 out of net/http.
func hasHTTP2() bool {
	var t http.Transport
	t.CloseIdleConnections() // makes it set up its protocols
	return t.TLSNextProto["h2"] != nil
}

// CompleteNextProtos adds the two versions of HTTP to offered where HTTP/2 is
// enabled, as net/http does.
func CompleteNextProtos(offered []string, enabled *http.Protocols) []string {
	offered = slices.Clone(offered)
	if enabled.HTTP2() && !slices.Contains(offered, "h2") {
		offered = slices.Insert(offered, 0, "h2")
	}
	if enabled.HTTP2() && !slices.Contains(offered, "http/1.1") {
		offered = append(offered, "http/1.1")
	}
	return offered
}

// HasPlainDial reports whether t has DialContext or Dial.
func HasPlainDial(t *http.Transport) bool { return t.DialContext != nil || t.Dial != nil }

// HasTLSDial reports whether t has DialTLSContext or DialTLS.
func HasTLSDial(t *http.Transport) bool { return t.DialTLSContext != nil || t.DialTLS != nil }

func funcName(f reflect.Value) string { return runtime.FuncForPC(f.Pointer()).Name() }
