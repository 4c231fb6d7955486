package httppool

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"net/url"
	"strconv"
)

// The numbers of SOCKS 5 (RFC 1928) and of its password method (RFC 1929).
const (
	socksVersion         = 5
	socksNoLogin         = 0
	socksPassword        = 2
	socksPasswordVersion = 1
	socksConnectCommand  = 1
	socksIPv4            = 1
	socksName            = 3
	socksIPv6            = 4
	socksMaxField        = 255
)

var socksRefusals = map[byte]string{
	1: "general failure", 2: "not allowed by its rules", 3: "network unreachable", 4: "host unreachable",
	5: "connection refused", 6: "TTL expired", 7: "command not supported", 8: "address type not supported",
}

func socksRefusal(code byte) error {
	const notAllowed, firstUnsupported = 2, 7
	err := fmt.Errorf("the SOCKS proxy refused with code %d %s", code, socksRefusals[code])
	if code == notAllowed || code >= firstUnsupported {
		return err
	}
	return proxyRefusal{err, true}
}

// socksConnect has the proxy at conn connect to origin, and look up its name.
func socksConnect(conn net.Conn, user *url.Userinfo, origin string) error {
	request, err := socksRequest(origin)
	if err != nil {
		return err
	}
	if err := socksGreet(conn, user); err != nil {
		return err
	}
	// The fifth byte is the first of the bound address, or the length of its name.
	reply, err := socksAsk(conn, request, 5)
	if err != nil {
		return err
	}
	if code := reply[1]; code != 0 {
		return socksRefusal(code)
	}
	rest, known := map[byte]int{socksIPv4: net.IPv4len - 1, socksIPv6: net.IPv6len - 1, socksName: int(reply[4])}[reply[3]]
	if !known {
		return fmt.Errorf("the SOCKS proxy answered with unknown address type %d", reply[3])
	}
	const portBytes = 2
	_, err = io.ReadFull(conn, make([]byte, rest+portBytes))
	return err
}

func socksGreet(conn net.Conn, user *url.Userinfo) error {
	greeting := []byte{socksVersion, 1, socksNoLogin}
	if user != nil {
		greeting = []byte{socksVersion, 2, socksNoLogin, socksPassword}
	}
	reply, err := socksAsk(conn, greeting, 2)
	switch {
	case err != nil:
		return err
	case reply[0] != socksVersion:
		return errors.New("the proxy does not speak SOCKS 5")
	case reply[1] == socksNoLogin:
		return nil
	case reply[1] != socksPassword || user == nil:
		return errors.New("the SOCKS proxy wants a login that was not offered; only user:password in the proxy's URL is supported")
	}
	name := user.Username()
	password, _ := user.Password()
	if name == "" {
		return errors.New("the SOCKS proxy wants a login, and the user name in its URL is empty")
	}
	if len(name) > socksMaxField || len(password) > socksMaxField {
		return fmt.Errorf("a SOCKS user name or password is at most %d bytes", socksMaxField)
	}
	reply, err = socksAsk(conn, appendCounted(appendCounted([]byte{socksPasswordVersion}, name), password), 2)
	if err == nil && reply[1] != 0 {
		err = errors.New("the SOCKS proxy refused the user name and password")
	}
	return err
}

func socksRequest(origin string) ([]byte, error) {
	host, digits, err := net.SplitHostPort(origin)
	if err != nil {
		return nil, err
	}
	port, err := strconv.ParseUint(digits, 10, 16)
	if err != nil {
		return nil, fmt.Errorf("port %.20q is not in 0-65535", digits)
	}
	request := []byte{socksVersion, socksConnectCommand, 0}
	switch ip, _ := netip.ParseAddr(host); {
	case ip.Is4():
		request = append(append(request, socksIPv4), ip.AsSlice()...)
	case ip.Is6():
		request = append(append(request, socksIPv6), ip.AsSlice()...)
	case len(host) > socksMaxField:
		return nil, fmt.Errorf("a host name is at most %d bytes in SOCKS", socksMaxField)
	default:
		request = appendCounted(append(request, socksName), host)
	}
	return binary.BigEndian.AppendUint16(request, uint16(port)), nil
}

func appendCounted(b []byte, s string) []byte { return append(append(b, byte(len(s))), s...) }

func socksAsk(conn net.Conn, message []byte, replyBytes int) ([]byte, error) {
	if _, err := conn.Write(message); err != nil {
		return nil, err
	}
	reply := make([]byte, replyBytes)
	_, err := io.ReadFull(conn, reply)
	return reply, err
}
