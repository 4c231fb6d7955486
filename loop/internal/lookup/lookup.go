// Package lookup turns host names into addresses. Its calls block, so they never
// run on the reactor.
package lookup

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"syscall"
	"time"

	"github.com/berth/berth/loop/internal/address"
)

// All replaces each name with its addresses. It fails only if that leaves
// none. The error satisfies IsUnknownHost only if every name is unknown.
func All(ctx context.Context, family string, remotes []address.Endpoint) (found []address.Endpoint, err error) {
	deadline, _ := ctx.Deadline()
	namesLeft := 0
	for _, e := range remotes {
		if e.Host != "" {
			namesLeft++
		}
	}
	for _, e := range remotes {
		if e.Host == "" {
			found = append(found, e)
			continue
		}
		ips, hostErr := lookUpHost(ctx, time.Until(deadline)/time.Duration(namesLeft), family, e.Host)
		namesLeft--
		if hostErr != nil && (err == nil || IsUnknownHost(err)) {
			err = hostErr
		}
		for _, ip := range alternateFamilies(ips) {
			found = append(found, address.Endpoint{IP: ip, Port: e.Port})
		}
	}
	if len(found) > 0 {
		return found, nil
	}
	return nil, err
}

// IsUnknownHost reports whether err says that a name has no usable address.
func IsUnknownHost(err error) bool {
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
	noteExhaustion := func(err error) {
		select {
		case exhausted <- err:
		default:
		}
	}
	resolver := net.Resolver{PreferGo: net.DefaultResolver.PreferGo, StrictErrors: net.DefaultResolver.StrictErrors}
	resolver.Dial = func(dialCtx context.Context, network, server string) (net.Conn, error) {
		conn, err := dial(dialCtx, network, server)
		if err == nil {
			context.AfterFunc(ctx, func() { conn.Close() })
		} else if OutOfDescriptors(err) {
			noteExhaustion(err)
		}
		return conn, err
	}
	ips, err := resolver.LookupNetIP(ctx, family, host)
	if err == nil {
		return ips, nil
	}
	// The C library's resolver opens its own sockets.
	if spare, openErr := os.Open(os.DevNull); openErr == nil {
		spare.Close()
	} else if OutOfDescriptors(openErr) {
		noteExhaustion(errors.Unwrap(openErr))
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

// OutOfDescriptors reports whether err says that no descriptor could be opened.
func OutOfDescriptors(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE)
}
