package blame

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/berth/berth/netpoll"
	"github.com/berth/berth/pool"
)

func TestErrorsOfHooks(t *testing.T) {
	denied := errors.New("denied")
	wrapped := fmt.Errorf("login: %w", Permanent(denied))
	for _, c := range []struct {
		err, reported error
		fault         pool.Fault
	}{
		{denied, denied, pool.FaultPeer},
		{Permanent(denied), denied, pool.FaultPermanent},
		{wrapped, wrapped, pool.FaultPermanent},
		{syscall.EMFILE, syscall.EMFILE, pool.FaultDescriptors},
		{Permanent(nil), nil, pool.FaultPeer},
	} {
		if fault, reported := Hook("Dial", c.err); fault != c.fault || reported != c.reported {
			t.Errorf("%v: got fault %d and %#v", c.err, fault, reported)
		}
	}
	if _, reported := Hook("Dial", (*os.PathError)(nil)); !strings.Contains(reported.Error(), "Dial returned a *fs.PathError whose methods panic") {
		t.Errorf("a nil pointer is reported as %q", reported)
	}
}

func TestErrorsOfConnects(t *testing.T) {
	remote := netpoll.Addr{IP: netip.MustParseAddrPort("127.0.0.1:9")}
	var anyPort netip.AddrPort
	fixedPort, in := netip.MustParseAddrPort("127.0.0.1:4000"), os.NewSyscallError
	for name, c := range map[string]struct {
		local    netip.AddrPort
		datagram bool
		err      error
		want     pool.Fault
	}{
		"refused":                    {anyPort, false, in("connect", syscall.ECONNREFUSED), pool.FaultPeer},
		"no descriptor":              {anyPort, false, in("socket", syscall.EMFILE), pool.FaultDescriptors},
		"no such family":             {anyPort, false, in("socket", syscall.EAFNOSUPPORT), pool.FaultPermanent},
		"no port to connect from":    {anyPort, false, in("connect", syscall.EADDRNOTAVAIL), pool.FaultPorts},
		"no port to bind":            {anyPort, false, in("bind", syscall.EADDRINUSE), pool.FaultPorts},
		"no port for datagrams":      {anyPort, true, in("connect", syscall.EAGAIN), pool.FaultPorts},
		"the pair of ports in use":   {fixedPort, false, in("connect", syscall.EADDRNOTAVAIL), pool.FaultPeer},
		"a refusal that would panic": {anyPort, false, Refusal((*net.OpError)(nil)), pool.FaultPermanent},
	} {
		if got := Connect(remote, c.local, c.datagram, c.err); got != c.want {
			t.Errorf("%s: got fault %d, want %d", name, got, c.want)
		}
	}
}
