package grpcpool

import (
	"errors"
	"fmt"
	"net"
	"strings"

	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/serviceconfig"
)

// A channelResolver runs the target's resolver, and sends its answers to our balancer.
type channelResolver struct {
	resolver.Builder
	channel *channel
	// name, if set, is the one address to report in place of running the resolver.
	name string
}

// newResolver leaves a host name to the loop, whose look-ups are shared and bounded,
// or to the proxy. It cannot when the addresses are needed here: by round_robin or
// the user's dialer, or by a proxy with WithLocalDNSResolution.
func (ch *channel) newResolver(p policy) (resolver.Builder, error) {
	s := ch.settings
	r := &channelResolver{Builder: s.resolver, channel: ch}
	if s.usesStockDNS() {
		name := s.target.Endpoint()
		if name == "" || strings.ContainsAny(name, "/@") {
			// The target is not quoted, since it may hold a password.
			return nil, errors.New("the target is not host:port, and no resolver is registered for its scheme")
		}
		name = withDefaults(name)
		proxy, err := s.proxyFor(name)
		if err != nil {
			return nil, err
		}
		if proxy != nil && !s.localDNS || proxy == nil && s.dialer == nil && !p.RoundRobin {
			r.name = name
		}
	}
	if overrider, ok := s.resolver.(resolver.AuthorityOverrider); ok {
		return struct {
			resolver.Builder
			resolver.AuthorityOverrider
		}{r, overrider}, nil
	}
	return r, nil
}

// withDefaults fills in what grpc-go would: a missing host is this one, and a missing port 443.
func withDefaults(name string) string {
	host, port, err := net.SplitHostPort(name)
	if err != nil {
		host, port = strings.Trim(name, "[]"), "443"
	}
	if host == "" {
		host = "localhost"
	}
	return net.JoinHostPort(host, port)
}

func (r *channelResolver) Build(target resolver.Target, client resolver.ClientConn, opts resolver.BuildOptions) (resolver.Resolver, error) {
	updates := resolverUpdates{client, r.channel}
	if r.name != "" {
		updates.NewAddress([]resolver.Address{{Addr: r.name}})
		return finishedResolver{}, nil
	}
	// A resolver that makes connections of its own needs the user's options, not ours.
	s := r.channel.settings
	opts.Dialer, opts.DialCreds, opts.CredsBundle = s.dialer, s.creds, s.bundle
	return r.Builder.Build(target, updates, opts)
}

type finishedResolver struct{}

func (finishedResolver) ResolveNow(resolver.ResolveNowOptions) {}
func (finishedResolver) Close()                                {}

// resolverUpdates stands between a resolver and grpc-go.
type resolverUpdates struct {
	resolver.ClientConn
	channel *channel
}

// channelKey is the attribute by which a balancer learns of its channel.
type channelKey struct{}

func (u resolverUpdates) UpdateState(state resolver.State) error {
	state.Attributes = state.Attributes.WithValue(channelKey{}, u.channel)
	return u.ClientConn.UpdateState(state)
}

func (u resolverUpdates) NewAddress(addrs []resolver.Address) {
	_ = u.UpdateState(resolver.State{Addresses: addrs}) // calls report an empty list
}

func (u resolverUpdates) ParseServiceConfig(config string) *serviceconfig.ParseResult {
	config, _, err := u.channel.settings.rewriteConfig(config)
	if err != nil {
		return &serviceconfig.ParseResult{Err: fmt.Errorf("grpcpool: %w", err)}
	}
	return u.ClientConn.ParseServiceConfig(config)
}
