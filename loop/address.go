package loop

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"unicode"

	"golang.org/x/sys/unix"
)

const (
	maxPeerName     = 1024
	maxContactAddrs = 64
	// maxHostName is the limit of DNS, without a final dot.
	maxHostName = 253
	// maxAddress leaves room for any host name or zone, and a port.
	maxAddress = 512
	// maxSocketPath leaves room for the kernel's final NUL.
	maxSocketPath = len(unix.RawSockaddrUnix{}.Path) - 1
)

// An endpoint is a parsed address. Exactly one of host, ip and path is set.
type endpoint struct {
	host string
	ip   netip.Addr // never IPv4-mapped
	port uint16
	path string
}

func checkPeerName(name string) error {
	switch {
	case name == "":
		return errors.New("the peer name is empty")
	case len(name) > maxPeerName:
		return fmt.Errorf("peer name %s has %d bytes; the limit is %d", quoteInput(name), len(name), maxPeerName)
	}
	return nil
}

// parseContact checks a contact that is to be dialled. local is the zero value
// if c has no LocalAddr. An unspecified local IP stands for either family.
func parseContact(c Contact) (remotes []endpoint, local netip.AddrPort, err error) {
	if err := checkContactShape(c); err != nil {
		return nil, local, err
	}
	remotes = make([]endpoint, len(c.Addrs))
	for i, addr := range c.Addrs {
		if remotes[i], err = parseRemoteAddr(c.Network, addr); err != nil {
			return nil, local, fmt.Errorf("address %s: %w", quoteAddress(addr), err)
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

func checkContactShape(c Contact) error {
	if err := checkNetwork(c.Network); err != nil {
		return err
	}
	switch punch := c.Kind == HolePunched; {
	case c.Kind != Direct && !punch:
		return fmt.Errorf("the contact's Kind is %d; use Direct or HolePunched", c.Kind)
	case len(c.Addrs) == 0:
		return errors.New("the contact has no address; set Addrs")
	case len(c.Addrs) > maxContactAddrs:
		return fmt.Errorf("the contact has %d addresses; the limit is %d", len(c.Addrs), maxContactAddrs)
	case c.Network == "unix" && punch:
		return errors.New(`a Unix socket cannot be punched; use Direct, or network "tcp" or "udp"`)
	case c.Network == "unix" && c.LocalAddr != "":
		return errors.New("a dial to a Unix socket binds no local address; leave LocalAddr empty")
	case punch && c.LocalAddr == "":
		return errors.New("a punch needs a LocalAddr; give the address whose port the other end was told")
	case punch && strings.HasPrefix(c.Network, "udp") && len(c.Addrs) > 1:
		return fmt.Errorf("a UDP punch takes exactly one address, not %d", len(c.Addrs))
	}
	return nil
}

func checkNetwork(network string) error {
	switch network {
	case "", "tcp", "tcp4", "tcp6", "udp", "udp4", "udp6", "unix":
		return nil
	}
	return fmt.Errorf("unknown network %s; use tcp, tcp4, tcp6, udp, udp4, udp6 or unix", quoteInput(network))
}

// parseSourceAddr parses c.LocalAddr and checks that it can reach the remotes.
func parseSourceAddr(c Contact, remotes []endpoint) (netip.AddrPort, error) {
	source, err := parseLocalAddr(c.Network, c.LocalAddr)
	if err != nil {
		return netip.AddrPort{}, err
	}
	if c.Kind == HolePunched && source.port == 0 {
		return netip.AddrPort{}, fmt.Errorf("local address %s: a punch cannot use port 0; give the port that the other end was told",
			quoteInput(c.LocalAddr))
	}
	for i, remote := range remotes {
		if remote.ip.IsValid() && !source.ip.IsUnspecified() && remote.ip.Is4() != source.ip.Is4() {
			return netip.AddrPort{}, fmt.Errorf("local address %s is %s but address %s is %s; use one family, or leave the local host empty",
				quoteInput(c.LocalAddr), familyName(source.ip), quoteInput(c.Addrs[i]), familyName(remote.ip))
		}
	}
	return netip.AddrPortFrom(source.ip, source.port), nil
}

func parseRemoteAddr(network, addr string) (endpoint, error) {
	e, err := parseEndpoint(network, addr)
	switch {
	case err != nil || e.path != "":
		return e, err
	case e.port == 0:
		return endpoint{}, errors.New("port 0 cannot be dialled; use a port from 1 to 65535")
	// As for net.Dial, no host in particular means this machine.
	case e.ip.IsUnspecified():
		e.ip = loopbackIP(e.ip.Is6())
	case e.host == "" && !e.ip.IsValid():
		e.ip = loopbackIP(onlyIPv6(network))
	}
	return e, nil
}

// parseLocalAddr parses an address to bind, with no look-up: the result has an
// ip or a path. An empty host and "localhost" are IPv4 unless network says 6.
func parseLocalAddr(network, addr string) (endpoint, error) {
	if err := checkNetwork(network); err != nil {
		return endpoint{}, err
	}
	e, err := parseEndpoint(network, addr)
	switch {
	case err != nil, e.path != "", e.ip.IsValid():
	case strings.EqualFold(e.host, "localhost"):
		e.host, e.ip = "", loopbackIP(onlyIPv6(network))
	case e.host != "":
		err = errors.New(`a host name cannot be bound; use an IP address, "localhost" or no host`)
	case onlyIPv6(network):
		e.ip = netip.IPv6Unspecified()
	default:
		e.ip = netip.IPv4Unspecified()
	}
	if err != nil {
		return endpoint{}, fmt.Errorf("local address %s: %w", quoteAddress(addr), err)
	}
	return e, nil
}

// parseEndpoint leaves both host and ip unset for an empty host.
func parseEndpoint(network, addr string) (endpoint, error) {
	if network == "unix" {
		return endpoint{path: addr}, checkSocketPath(addr)
	}
	host, port, err := splitAddress(addr)
	if err != nil || host == "" {
		return endpoint{port: port}, err
	}
	if !looksLikeIP(host) {
		return endpoint{host: host, port: port}, checkHostName(host)
	}
	ip, err := netip.ParseAddr(host)
	if err != nil {
		return endpoint{}, errors.New("the host is not a valid IP address; write it like 192.0.2.1 or [2001:db8::1]")
	}
	ip = ip.Unmap()
	if ip.Is4() && onlyIPv6(network) || ip.Is6() && strings.HasSuffix(network, "4") {
		return endpoint{}, fmt.Errorf("network %q cannot use an %s address; use network %q", network, familyName(ip), network[:3])
	}
	return endpoint{ip: ip, port: port}, nil
}

func splitAddress(addr string) (host string, port uint16, err error) {
	switch {
	case addr == "":
		return "", 0, errors.New("it is empty; write host:port")
	case len(addr) > maxAddress:
		return "", 0, fmt.Errorf("it has %d bytes; the limit is %d", len(addr), maxAddress)
	case strings.Contains(addr, "://"):
		return "", 0, errors.New("it is a URL; write only host:port, with no scheme or path")
	case isSocketPath(addr):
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
		return "", 0, fmt.Errorf("port %s is not a number from 0 to 65535", quoteInput(portText))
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

func isSocketPath(addr string) bool {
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
