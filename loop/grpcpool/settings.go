package grpcpool

import (
	"context"
	"fmt"
	"net"
	"reflect"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/resolver"
)

// settings is what grpc-go makes of a target and its options, as far as that
// concerns connecting.
type settings struct {
	target   resolver.Target
	resolver resolver.Builder

	dialer             func(context.Context, string) (net.Conn, error)
	useProxy, localDNS bool
	userAgent          string
	creds              credentials.TransportCredentials
	bundle             credentials.Bundle
	backoff            interface {
		Backoff(failures int) time.Duration
	}
	// minConnectTimeout is nil for grpc-go's default.
	minConnectTimeout   func() time.Duration
	keepalive           keepalive.ClientParameters
	idleTimeout         time.Duration
	serviceConfig       *string
	healthCheckDisabled bool
}

// readSettings copies them out of a client that never connects. A DialOption is
// opaque, so this takes reflection. If grpc-go has moved a field, every call fails:
// to go on could send one around the user's proxy.
func readSettings(target string, opts []grpc.DialOption) (*settings, error) {
	client, err := grpc.NewClient(target, opts...)
	if err != nil {
		return nil, err
	}
	_ = client.Close() // it fails only for a second Close
	s := new(settings)
	for path, into := range map[string]any{
		"parsedTarget":                      &s.target,
		"resolverBuilder":                   &s.resolver,
		"dopts.copts.Dialer":                &s.dialer,
		"dopts.useProxy":                    &s.useProxy,
		"dopts.enableLocalDNSResolution":    &s.localDNS,
		"dopts.copts.UserAgent":             &s.userAgent,
		"dopts.copts.TransportCredentials":  &s.creds,
		"dopts.copts.CredsBundle":           &s.bundle,
		"dopts.bs":                          &s.backoff,
		"dopts.minConnectTimeout":           &s.minConnectTimeout,
		"dopts.copts.KeepaliveParams":       &s.keepalive,
		"dopts.idleTimeout":                 &s.idleTimeout,
		"dopts.defaultServiceConfigRawJSON": &s.serviceConfig,
		"dopts.disableHealthCheck":          &s.healthCheckDisabled,
	} {
		if !copyField(reflect.ValueOf(client).Elem(), path, reflect.ValueOf(into).Elem()) {
			return nil, fmt.Errorf("grpc-go %s is not supported: its ClientConn has no %s of the expected type", grpc.Version, path)
		}
	}
	return s, nil
}

func copyField(from reflect.Value, path string, into reflect.Value) bool {
	for name := range strings.SplitSeq(path, ".") {
		if from.Kind() != reflect.Struct {
			return false
		}
		from = from.FieldByName(name)
	}
	if !from.IsValid() || !from.Type().AssignableTo(into.Type()) {
		return false
	}
	into.Set(reflect.NewAt(from.Type(), from.Addr().UnsafePointer()).Elem())
	return true
}

// connectTimeout is how long grpc-go gives a dial that follows that many failures.
func (s *settings) connectTimeout(failures int) time.Duration {
	least := 20 * time.Second
	if s.minConnectTimeout != nil {
		least = s.minConnectTimeout()
	}
	return max(least, s.backoff.Backoff(failures))
}

// usesStockDNS reports whether the target is for grpc-go's own DNS resolver, and
// names no DNS server.
func (s *settings) usesStockDNS() bool {
	builder := reflect.Indirect(reflect.ValueOf(s.resolver)).Type()
	return builder.PkgPath() == "google.golang.org/grpc/internal/resolver/dns" && s.target.URL.Host == ""
}
