package netpoll

import (
	"net"
	"net/netip"
	"os"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// An Addr is one end of a socket. This package never returns an IPv4-mapped
// address, and takes one as plain IPv4. An unnamed Unix socket has the zero Addr.
type Addr struct {
	// IP may have a zone, which is an interface's name or index.
	IP netip.AddrPort
	// Path, if set, names a Unix socket. On Linux a leading "@" makes it abstract.
	Path string
}

// sockaddr returns a in the kernel's form, with its address family.
func (a Addr) sockaddr() (syscall.Sockaddr, int, error) {
	ip, port := a.IP.Addr().Unmap(), int(a.IP.Port())
	switch {
	case a.Path != "":
		return &syscall.SockaddrUnix{Name: a.Path}, unix.AF_UNIX, nil
	case ip.Is4():
		return &syscall.SockaddrInet4{Addr: ip.As4(), Port: port}, unix.AF_INET, nil
	case ip.Is6():
		zone, err := zoneIndex(ip.Zone())
		return &syscall.SockaddrInet6{Addr: ip.As16(), Port: port, ZoneId: zone}, unix.AF_INET6, err
	}
	return nil, 0, os.NewSyscallError("socket", unix.EDESTADDRREQ)
}

func addrOf(sa syscall.Sockaddr) Addr {
	switch sa := sa.(type) {
	case *syscall.SockaddrInet4:
		return Addr{IP: netip.AddrPortFrom(netip.AddrFrom4(sa.Addr), uint16(sa.Port))}
	case *syscall.SockaddrInet6:
		ip := netip.AddrFrom16(sa.Addr).Unmap().WithZone(zoneName(sa.ZoneId))
		return Addr{IP: netip.AddrPortFrom(ip, uint16(sa.Port))}
	case *syscall.SockaddrUnix:
		if sa.Name != "@" { // how an unnamed socket reads on Linux
			return Addr{Path: sa.Name}
		}
	}
	return Addr{}
}

func localAddr(fd int) (Addr, error) {
	sa, err := syscall.Getsockname(fd)
	return addrOf(sa), os.NewSyscallError("getsockname", err)
}

func zoneIndex(zone string) (uint32, error) {
	if zone == "" {
		return 0, nil
	}
	if index, err := strconv.ParseUint(zone, 10, 32); err == nil {
		return uint32(index), nil
	}
	link, err := net.InterfaceByName(zone)
	if err != nil {
		return 0, os.NewSyscallError("zone "+strconv.Quote(zone), err)
	}
	return uint32(link.Index), nil
}

func zoneName(index uint32) string {
	if index == 0 {
		return ""
	}
	link, err := net.InterfaceByIndex(int(index))
	if err != nil { // the look-up needs a descriptor, and the index is a valid zone too
		return strconv.FormatUint(uint64(index), 10)
	}
	return link.Name
}
