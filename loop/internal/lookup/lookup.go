// Package lookup turns host names into addresses. Its calls block, so they never
// run on the reactor.
package lookup

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"syscall"
)

// A Func looks up one name, as the LookupNetIP method of a net.Resolver does.
type Func func(ctx context.Context, family, host string) ([]netip.Addr, error)

// Limits bounds the look-ups that hold descriptors. The pool bounds those that it
// waits for, but one that it has cancelled may run on.
type Limits struct {
	// CCalls of the Calls may be in the C library.
	Calls, CCalls int
}

// A Client makes look-ups within its Limits. Its copies share them.
type Client struct {
	// With neither of these, it asks as net.DefaultResolver does.
	custom        Func
	resolver      *net.Resolver
	calls, cCalls permits
}

// With returns a client that uses custom, or else the system's resolver. The calls
// that c has running count toward each limit that stays the same.
func (c Client) With(custom Func, limits Limits) Client {
	resolver := resolverOf(custom)
	if resolver != nil {
		custom = nil
	}
	return Client{custom, resolver, c.calls.resized(limits.Calls), c.cCalls.resized(limits.CCalls)}
}

// permits holds a value for each call that is running.
type permits chan struct{}

func (p permits) resized(n int) permits {
	if cap(p) == n {
		return p
	}
	return make(permits, n)
}

func (p permits) take(ctx context.Context, host string) error {
	select {
	case p <- struct{}{}:
		return nil
	case <-ctx.Done():
		return cutShort(ctx, host, "earlier look-ups have not returned (max_lookups)")
	}
}

func (p permits) giveBack() { <-p }

func cutShort(ctx context.Context, host, why string) error {
	return &net.DNSError{Name: host, Err: why, UnwrapErr: ctx.Err(), IsTimeout: ctx.Err() == context.DeadlineExceeded}
}

// Host returns at least one address of host in family, which is "ip", "ip4" or "ip6".
func (c Client) Host(ctx context.Context, family, host string) ([]netip.Addr, error) {
	if err := c.calls.take(ctx, host); err != nil {
		return nil, err
	}
	defer c.calls.giveBack()
	find := c.askCustom
	if c.custom == nil {
		find = c.askSystem
	}
	ips, err := find(ctx, family, host)
	if err != nil {
		return nil, err
	}
	if ips = alternateFamilies(usable(ips, family)); len(ips) == 0 {
		return nil, &net.DNSError{Name: host, Err: "no suitable address", IsNotFound: true}
	}
	return ips, nil
}

// IsUnknownHost reports whether err says that a name has no usable address.
func IsUnknownHost(err error) bool {
	dns, _ := errors.AsType[*net.DNSError](err)
	_, noneInFamily := errors.AsType[*net.AddrError](err)
	return noneInFamily || dns != nil && dns.IsNotFound
}

// usable returns a copy of the addresses that are in family, each once.
func usable(ips []netip.Addr, family string) (kept []netip.Addr) {
	seen := map[netip.Addr]bool{}
	for _, ip := range ips {
		if ip = ip.Unmap(); !seen[ip] && (ip.Is4() && family != "ip6" || ip.Is6() && family != "ip4") {
			seen[ip], kept = true, append(kept, ip)
		}
	}
	return kept
}

// alternateFamilies keeps one unreachable family from delaying the other.
func alternateFamilies(ips []netip.Addr) []netip.Addr {
	var preferred, other []netip.Addr
	for _, ip := range ips {
		if ip.Is4() == ips[0].Is4() {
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
