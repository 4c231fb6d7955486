// Package socks is the client side of SOCKS 5.
package socks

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
	version         = 5
	methodNone      = 0
	methodPassword  = 2
	passwordVersion = 1
	commandConnect  = 1
	addressIPv4     = 1
	addressName     = 3
	addressIPv6     = 4
	maxField        = 255
)

var refusalTexts = map[byte]string{
	1: "general failure", 2: "not allowed by its rules", 3: "network unreachable", 4: "host unreachable",
	5: "connection refused", 6: "TTL expired", 7: "command not supported", 8: "address type not supported",
}

// A Refusal is the code with which a proxy declines to connect.
type Refusal byte

func (r Refusal) Error() string {
	return fmt.Sprintf("the SOCKS proxy refused with code %d %s", byte(r), refusalTexts[byte(r)])
}

// Retryable reports whether the proxy may do better next time.
func (r Refusal) Retryable() bool {
	const notAllowed, firstUnsupported = 2, 7
	return r != notAllowed && r < firstUnsupported
}

// Connect has the proxy at conn connect to origin, and look up its name.
func Connect(conn net.Conn, user *url.Userinfo, origin string) error {
	request, err := connectRequest(origin)
	if err != nil {
		return err
	}
	if err := greet(conn, user); err != nil {
		return err
	}
	// The fifth byte is the first of the bound address, or the length of its name.
	reply, err := ask(conn, request, 5)
	if err != nil {
		return err
	}
	if code := reply[1]; code != 0 {
		return Refusal(code)
	}
	rest, known := map[byte]int{addressIPv4: net.IPv4len - 1, addressIPv6: net.IPv6len - 1, addressName: int(reply[4])}[reply[3]]
	if !known {
		return fmt.Errorf("the SOCKS proxy answered with unknown address type %d", reply[3])
	}
	const portBytes = 2
	_, err = io.ReadFull(conn, make([]byte, rest+portBytes))
	return err
}

func greet(conn net.Conn, user *url.Userinfo) error {
	greeting := []byte{version, 1, methodNone}
	if user != nil {
		greeting = []byte{version, 2, methodNone, methodPassword}
	}
	reply, err := ask(conn, greeting, 2)
	switch {
	case err != nil:
		return err
	case reply[0] != version:
		return errors.New("the proxy does not speak SOCKS 5")
	case reply[1] == methodNone:
		return nil
	case reply[1] != methodPassword || user == nil:
		return errors.New("the SOCKS proxy wants a login that was not offered; only user:password in the proxy's URL is supported")
	}
	name := user.Username()
	password, _ := user.Password()
	if name == "" {
		return errors.New("the SOCKS proxy wants a login, and the user name in its URL is empty")
	}
	if len(name) > maxField || len(password) > maxField {
		return fmt.Errorf("a SOCKS user name or password is at most %d bytes", maxField)
	}
	reply, err = ask(conn, appendCounted(appendCounted([]byte{passwordVersion}, name), password), 2)
	if err == nil && reply[1] != 0 {
		err = errors.New("the SOCKS proxy refused the user name and password")
	}
	return err
}

func connectRequest(origin string) ([]byte, error) {
	host, digits, err := net.SplitHostPort(origin)
	if err != nil {
		return nil, err
	}
	port, err := strconv.ParseUint(digits, 10, 16)
	if err != nil {
		return nil, fmt.Errorf("port %.20q is not in 0-65535", digits)
	}
	request := []byte{version, commandConnect, 0}
	switch ip, _ := netip.ParseAddr(host); {
	case ip.Is4():
		request = append(append(request, addressIPv4), ip.AsSlice()...)
	case ip.Is6():
		request = append(append(request, addressIPv6), ip.AsSlice()...)
	case len(host) > maxField:
		return nil, fmt.Errorf("a host name is at most %d bytes in SOCKS", maxField)
	default:
		request = appendCounted(append(request, addressName), host)
	}
	return binary.BigEndian.AppendUint16(request, uint16(port)), nil
}

func appendCounted(b []byte, s string) []byte { return append(append(b, byte(len(s))), s...) }

func ask(conn net.Conn, message []byte, replyBytes int) ([]byte, error) {
	if _, err := conn.Write(message); err != nil {
		return nil, err
	}
	reply := make([]byte, replyBytes)
	_, err := io.ReadFull(conn, reply)
	return reply, err
}
