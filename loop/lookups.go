package loop

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strings"
	"time"

	"github.com/berth/berth/pool"
)

func (r *reactor) lookUp(job *pool.Job) {
	named, rt := *job.Contact, *routeOf(job.Contact)
	family, most := rt.family(), maxContactAddrs
	if named.Punched && named.Datagram {
		most = 1
	}
	r.startJob(job, "a name look-up", func(ctx context.Context) (*pool.Contact, error) {
		remotes, err := lookUpAll(ctx, family, rt.remotes)
		if err != nil {
			return nil, err
		}
		rt.remotes = remotes[:min(len(remotes), most)]
		named.Addrs, named.Data = len(rt.remotes), &rt
		return &named, nil
	})
}

// family returns the network to look names up in.
func (rt *route) family() string {
	local := rt.local.Addr()
	bound := local.IsValid() && !local.IsUnspecified()
	switch {
	case strings.HasSuffix(rt.contact.Network, "4"), bound && local.Is4():
		return "ip4"
	case onlyIPv6(rt.contact.Network), bound:
		return "ip6"
	}
	return "ip"
}

// lookUpAll replaces each name with its addresses. It fails only if that leaves
// none, and for good only if every name is unknown.
func lookUpAll(ctx context.Context, family string, remotes []endpoint) (found []endpoint, err error) {
	deadline, _ := ctx.Deadline()
	namesLeft := 0
	for _, e := range remotes {
		if e.host != "" {
			namesLeft++
		}
	}
	for _, e := range remotes {
		if e.host == "" {
			found = append(found, e)
			continue
		}
		ips, hostErr := lookUpHost(ctx, time.Until(deadline)/time.Duration(namesLeft), family, e.host)
		namesLeft--
		if hostErr != nil && (err == nil || isUnknownHost(err)) {
			err = hostErr
		}
		for _, ip := range alternateFamilies(ips) {
			found = append(found, endpoint{ip: ip, port: e.port})
		}
	}
	switch {
	case len(found) > 0:
		return found, nil
	case isUnknownHost(err):
		return nil, Permanent(err)
	}
	return nil, err
}

func isUnknownHost(err error) bool {
	dns, _ := errors.AsType[*net.DNSError](err)
	_, noneInFamily := errors.AsType[*net.AddrError](err)
	return noneInFamily || dns != nil && dns.IsNotFound
}

// lookUpHost works as net.DefaultResolver does, but closes its sockets as soon as
// it is cancelled, and tells a lack of descriptors from an unknown host.
func lookUpHost(ctx context.Context, limit time.Duration, family, host string) ([]netip.Addr, error) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	dial := net.DefaultResolver.Dial
	if dial == nil {
		dial = new(net.Dialer).DialContext
	}
	exhausted := make(chan error, 1)
	resolver := net.Resolver{PreferGo: net.DefaultResolver.PreferGo, StrictErrors: net.DefaultResolver.StrictErrors}
	resolver.Dial = func(dialCtx context.Context, network, server string) (net.Conn, error) {
		conn, err := dial(dialCtx, network, server)
		if err == nil {
			context.AfterFunc(ctx, func() { conn.Close() })
		} else if outOfDescriptors(err) {
			offer(exhausted, err)
		}
		return conn, err
	}
	ips, err := resolver.LookupNetIP(ctx, family, host)
	if err == nil {
		return ips, nil
	}
	// The C library's resolver opens its own sockets.
	if probe, openErr := os.Open(os.DevNull); openErr == nil {
		probe.Close()
	} else if outOfDescriptors(openErr) {
		offer(exhausted, errors.Unwrap(openErr))
	}
	if len(exhausted) > 0 {
		return nil, fmt.Errorf("lookup %s: %w", host, <-exhausted)
	}
	return nil, err
}

// alternateFamilies keeps one unreachable family from delaying the other.
func alternateFamilies(ips []netip.Addr) []netip.Addr {
	var preferred, other []netip.Addr
	for _, ip := range ips {
		if ip = ip.Unmap(); ip.Is4() == ips[0].Unmap().Is4() {
			preferred = append(preferred, ip)
		} else {
			other = append(other, ip)
		}
	}
	mixed := make([]netip.Addr, 0, len(ips))
	for i := range max(len(preferred), len(other)) {
		if i < len(preferred) {
			mixed = append(mixed, preferred[i])
		}
		if i < len(other) {
			mixed = append(mixed, other[i])
		}
	}
	return mixed
}
