// Package address parses and checks the addresses of a contact. It looks no name up.
package address

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"runtime"
	"strconv"
	"strings"
	"unicode"

	"golang.org/x/sys/unix"

	"github.com/berth/berth/loop/internal/redact"
)

const (
	// MaxAddrs is how many addresses a contact may have.
	MaxAddrs = 64
	// maxHostName is the limit of DNS, without a final dot.
	maxHostName = 253
	// maxAddress leaves room for any host name or zone, and a port.
	maxAddress = 512
	// maxSocketPath leaves room for the kernel's final NUL.
	maxSocketPath = len(unix.RawSockaddrUnix{}.Path) - 1
)

// A Spec is the part of a contact that says where to connect.
type Spec struct {
	Network   string
	Addrs     []string
	LocalAddr string
	Punched   bool
}

// An Endpoint is a parsed address. Parse sets exactly one of Host, IP and Path.
type Endpoint struct {
	Host string
	IP   netip.Addr // never IPv4-mapped
	Port uint16
	Path string
}

// Parse checks a contact that is to be dialled. local is the zero value
// if c has no LocalAddr. An unspecified local IP stands for either family.
func Parse(c Spec) (remotes []Endpoint, local netip.AddrPort, err error) {
	if err := checkContactShape(c); err != nil {
		return nil, local, err
	}
	remotes = make([]Endpoint, len(c.Addrs))
	for i, addr := range c.Addrs {
		if remotes[i], err = parseRemoteAddr(c.Network, addr); err != nil {
			return nil, local, fmt.Errorf("address %s: %w", redact.Address(addr), err)
		}
	}
	if c.LocalAddr == "" {
		return remotes, local, nil
	}
	if local, err = parseSourceAddr(c, remotes); err != nil {
		return nil, netip.AddrPort{}, err
	}
	return remotes, local, nil
}

func checkContactShape(c Spec) error {
	if err := checkNetwork(c.Network); err != nil {
		return err
	}
	switch {
	case len(c.Addrs) == 0:
		return errors.New("the contact has no address; set Addrs")
	case len(c.Addrs) > MaxAddrs:
		return fmt.Errorf("the contact has %d addresses; the limit is %d", len(c.Addrs), MaxAddrs)
	case c.Network == "unix" && c.Punched:
		return errors.New(`a Unix socket cannot be punched; use Direct, or network "tcp" or "udp"`)
	case c.Network == "unix" && c.LocalAddr != "":
		return errors.New("a dial to a Unix socket binds no local address; leave LocalAddr empty")
	case c.Punched && c.LocalAddr == "":
		return errors.New("a punch needs a LocalAddr; give the address whose port the other end was told")
	case c.Punched && strings.HasPrefix(c.Network, "udp") && len(c.Addrs) > 1:
		return fmt.Errorf("a UDP punch takes exactly one address, not %d", len(c.Addrs))
	}
	return nil
}

func checkNetwork(network string) error {
	switch network {
	case "", "tcp", "tcp4", "tcp6", "udp", "udp4", "udp6", "unix":
		return nil
	}
	return fmt.Errorf("unknown network %s; use tcp, tcp4, tcp6, udp, udp4, udp6 or unix", redact.Quote(network))
}

// parseSourceAddr parses c.LocalAddr and checks that it can reach the remotes.
func parseSourceAddr(c Spec, remotes []Endpoint) (netip.AddrPort, error) {
	source, err := ParseLocal(c.Network, c.LocalAddr)
	if err != nil {
		return netip.AddrPort{}, err
	}
	if c.Punched && source.Port == 0 {
		return netip.AddrPort{}, fmt.Errorf("local address %s: a punch cannot use port 0; give the port that the other end was told",
			redact.Quote(c.LocalAddr))
	}
	for i, remote := range remotes {
		if remote.IP.IsValid() && !source.IP.IsUnspecified() && remote.IP.Is4() != source.IP.Is4() {
			return netip.AddrPort{}, fmt.Errorf("local address %s is %s but address %s is %s; use one family, or leave the local host empty",
				redact.Quote(c.LocalAddr), familyName(source.IP), redact.Quote(c.Addrs[i]), familyName(remote.IP))
		}
	}
	return netip.AddrPortFrom(source.IP, source.Port), nil
}

func parseRemoteAddr(network, addr string) (Endpoint, error) {
	e, err := parseEndpoint(network, addr)
	switch {
	case err != nil || e.Path != "":
		return e, err
	case e.Port == 0:
		return Endpoint{}, errors.New("port 0 cannot be dialled; use a port from 1 to 65535")
	// As for net.Dial, no host in particular means this machine.
	case e.IP.IsUnspecified():
		e.IP = loopbackIP(e.IP.Is6())
	case e.Host == "" && !e.IP.IsValid():
		e.IP = loopbackIP(onlyIPv6(network))
	}
	return e, nil
}

// ParseLocal parses an address to bind, with no look-up: the result has an
// IP or a Path. An empty host and "localhost" are IPv4 unless network says 6.
func ParseLocal(network, addr string) (Endpoint, error) {
	if err := checkNetwork(network); err != nil {
		return Endpoint{}, err
	}
	e, err := parseEndpoint(network, addr)
	switch {
	case err != nil, e.Path != "", e.IP.IsValid():
	case strings.EqualFold(e.Host, "localhost"):
		e.Host, e.IP = "", loopbackIP(onlyIPv6(network))
	case e.Host != "":
		err = errors.New(`a host name cannot be bound; use an IP address, "localhost" or no host`)
	case onlyIPv6(network):
		e.IP = netip.IPv6Unspecified()
	default:
		e.IP = netip.IPv4Unspecified()
	}
	if err != nil {
		return Endpoint{}, fmt.Errorf("local address %s: %w", redact.Address(addr), err)
	}
	return e, nil
}

// ParseListen is ParseLocal for a listener. As for net.Listen, an empty host then stands
// for both families, if network allows that and one socket can take them on this system.
func ParseListen(network, addr string) (Endpoint, error) {
	e, err := ParseLocal(network, addr)
	if err == nil && strings.HasPrefix(addr, ":") && (network == "" || network == "tcp") && hasDualStack() {
		e.IP = netip.IPv6Unspecified()
	}
	return e, err
}

func hasDualStack() bool {
	probe, err := net.ListenUDP("udp6", &net.UDPAddr{IP: net.IPv6loopback})
	if err == nil {
		probe.Close()
	}
	return err == nil && runtime.GOOS != "openbsd"
}

// parseEndpoint leaves both Host and IP unset for an empty host.
func parseEndpoint(network, addr string) (Endpoint, error) {
	if network == "unix" {
		return Endpoint{Path: addr}, checkSocketPath(addr)
	}
	host, port, err := splitAddress(addr)
	if err != nil || host == "" {
		return Endpoint{Port: port}, err
	}
	if !looksLikeIP(host) {
		return Endpoint{Host: host, Port: port}, checkHostName(host)
	}
	ip, err := netip.ParseAddr(host)
	if err != nil {
		return Endpoint{}, errors.New("the host is not a valid IP address; write it like 192.0.2.1 or [2001:db8::1]")
	}
	ip = ip.Unmap()
	if ip.Is4() && onlyIPv6(network) || ip.Is6() && strings.HasSuffix(network, "4") {
		return Endpoint{}, fmt.Errorf("network %q cannot use an %s address; use network %q", network, familyName(ip), network[:3])
	}
	return Endpoint{IP: ip, Port: port}, nil
}

func splitAddress(addr string) (host string, port uint16, err error) {
	switch {
	case addr == "":
		return "", 0, errors.New("it is empty; write host:port")
	case len(addr) > maxAddress:
		return "", 0, fmt.Errorf("it has %d bytes; the limit is %d", len(addr), maxAddress)
	case strings.Contains(addr, "://"):
		return "", 0, errors.New("it is a URL; write only host:port, with no scheme or path")
	case IsSocketPath(addr):
		return "", 0, errors.New(`it is a socket path; set the contact's Network to "unix", or write host:port`)
	case strings.ContainsFunc(addr, func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) }):
		return "", 0, errors.New("it holds a space or a control character; write one host:port with nothing around it")
	case strings.ContainsAny(addr, ",;"):
		return "", 0, errors.New("it looks like a list; give each host:port as an entry of its own")
	case strings.ContainsAny(addr, "/@"):
		return "", 0, errors.New(`it holds a path or a user name; write only host:port, or start a socket path with "/"`)
	}
	host, portText, err := net.SplitHostPort(addr)
	if err != nil || portText == "" {
		return "", 0, whyNotHostPort(addr)
	}
	number, err := strconv.ParseUint(portText, 10, 16)
	if err != nil {
		return "", 0, fmt.Errorf("port %s is not a number from 0 to 65535", redact.Quote(portText))
	}
	return host, uint16(number), nil
}

func whyNotHostPort(addr string) error {
	bracketed := strings.ContainsAny(addr, "[]")
	switch {
	case !bracketed && strings.Count(addr, ":") > 1:
		return errors.New("it has too many colons; an IPv6 address needs brackets, as in [2001:db8::1]:443")
	case !bracketed, strings.HasSuffix(addr, "]"), strings.HasSuffix(addr, "]:"):
		return errors.New("the port is missing; write host:port")
	}
	return errors.New("its brackets are misplaced; write an IPv6 address as in [2001:db8::1]:443")
}

// looksLikeIP keeps a mistyped IP address from being looked up as a name.
func looksLikeIP(host string) bool {
	return strings.Contains(host, ":") || strings.Trim(host, "0123456789.") == ""
}

func checkHostName(host string) error {
	if n := len(strings.TrimSuffix(host, ".")); n > maxHostName {
		return fmt.Errorf("the host name has %d bytes; the limit is %d", n, maxHostName)
	}
	if host[0] == '.' || strings.Contains(host, "..") {
		return errors.New("the host name has a dot with nothing before it")
	}
	for _, r := range host {
		if r > unicode.MaxASCII {
			return fmt.Errorf("the host name holds %+q, which is not ASCII; write an international name in its xn-- form", r)
		}
		if !unicode.IsLetter(r) && !unicode.IsDigit(r) && r != '.' && r != '-' && r != '_' {
			return fmt.Errorf("the host name holds %q; use letters, digits, dots, hyphens and underscores", r)
		}
	}
	return nil
}

func checkSocketPath(path string) error {
	switch {
	case path == "":
		return errors.New("it is empty; give the socket's path")
	case len(path) > maxSocketPath:
		return fmt.Errorf("the path has %d bytes and this system allows %d; move the socket to a shorter path", len(path), maxSocketPath)
	case strings.Contains(path, "\x00"):
		return errors.New(`the path holds a NUL byte; start an abstract socket's name with "@"`)
	case strings.Contains(path, "://"):
		return errors.New("it is a URL; write only the socket's path")
	}
	return nil
}

// IsSocketPath reports whether addr is written like the address of a Unix socket.
func IsSocketPath(addr string) bool {
	return strings.HasPrefix(addr, "/") || strings.HasPrefix(addr, "@")
}

func onlyIPv6(network string) bool { return strings.HasSuffix(network, "6") }

func loopbackIP(ipv6 bool) netip.Addr {
	if ipv6 {
		return netip.IPv6Loopback()
	}
	return netip.AddrFrom4([4]byte{127, 0, 0, 1})
}

func familyName(ip netip.Addr) string {
	if ip.Is4() {
		return "IPv4"
	}
	return "IPv6"
}
