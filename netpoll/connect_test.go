package netpoll_test

import (
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/berth/berth/netpoll"
	"golang.org/x/sys/unix"
)

func at(ip string, port uint16) netpoll.Addr {
	return netpoll.Addr{IP: netip.AddrPortFrom(netip.MustParseAddr(ip), port)}
}

// socketPath avoids t.TempDir, whose paths are too long for a socket on macOS.
func socketPath(t *testing.T) netpoll.Addr {
	dir, err := os.MkdirTemp("", "np")
	must(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	return netpoll.Addr{Path: filepath.Join(dir, "s")}
}

func needIPv6(t *testing.T) {
	fd, _, err := netpoll.Listen(at("::1", 0), false)
	if err != nil && os.Getenv("CI") == "" {
		t.Skipf("no IPv6 loopback: %v", err)
	}
	must(t, err)
	unix.Close(fd)
}

func TestBothEndsAgreeOnTheAddresses(t *testing.T) {
	for name, local := range map[string]netpoll.Addr{"ipv4": loopback, "ipv6": at("::1", 0), "unix": socketPath(t)} {
		t.Run(name, func(t *testing.T) {
			if name == "ipv6" {
				needIPv6(t)
			}
			ln := listen(t, local, false)
			near, far := connect(t, ln.local, netpoll.Options{}), ln.accept()
			if near.remote != ln.local || far.local != ln.local || far.remote != near.local {
				t.Errorf("listener %v, dialled %+v, accepted %+v", ln.local, near, far)
			}
			if near.local.Path != "" || near.local.IP.Addr() != local.IP.Addr() || ln.local.Path != local.Path {
				t.Errorf("dialled from %v to %v, for %v", near.local, ln.local, local)
			}
		})
	}
}

func TestMappedAddressIsPlainIPv4(t *testing.T) {
	ln := listen(t, at("::ffff:127.0.0.1", 0), false)
	near := connect(t, at("::ffff:127.0.0.1", ln.local.IP.Port()), netpoll.Options{})
	if !ln.local.IP.Addr().Is4() || near.remote != ln.local {
		t.Errorf("listener %v, remote %v", ln.local, near.remote)
	}
}

func TestUnspecifiedSourceTakesTheRemotesFamily(t *testing.T) {
	needIPv6(t)
	for remote, source := range map[string]string{"127.0.0.1": "::", "::1": "0.0.0.0"} {
		connect(t, listen(t, at(remote, 0), false).local, netpoll.Options{Local: at(source, 0).IP})
	}
}

func TestUnixConnectIgnoresLocalAndShare(t *testing.T) {
	connect(t, listen(t, socketPath(t), true).local, netpoll.Options{Local: loopback.IP, Share: true})
}

func TestFailedConnectNamesItsCauseAndLeavesNoSocket(t *testing.T) {
	ln := listen(t, loopback, false)
	for _, c := range []struct {
		name  string
		to    netpoll.Addr
		from  netip.AddrPort
		errno unix.Errno
	}{
		{name: "no address", errno: unix.EDESTADDRREQ},
		{name: "missing path", to: socketPath(t), errno: unix.ENOENT},
		{name: "long path", to: netpoll.Addr{Path: socketPath(t).Path + strings.Repeat("s", 200)}, errno: unix.EINVAL},
		{name: "source of the other family", to: ln.local, from: at("::1", 0).IP, errno: unix.EAFNOSUPPORT},
		{name: "source in use", to: ln.local, from: listen(t, loopback, false).local.IP, errno: unix.EADDRINUSE},
	} {
		t.Run(c.name, func(t *testing.T) {
			var err error
			if left := openedBy(func() { _, err = netpoll.Connect(c.to, netpoll.Options{Local: c.from}) }); len(left) > 0 {
				t.Errorf("left descriptors %v", left)
			}
			wantSyscallError(t, err, c.errno)
		})
	}
}

func TestUnknownZoneIsNamed(t *testing.T) {
	if _, _, err := netpoll.Listen(at("::1%nowhere0", 0), false); err == nil || !strings.Contains(err.Error(), `zone "nowhere0"`) {
		t.Errorf("got %v, want the zone's name", err)
	}
}

// The kernel does this by chance when it picks the dead port as the source.
// Asking for that source makes it certain.
func TestConnectToItselfIsRefusedAndFreesThePort(t *testing.T) {
	for tries := 1; ; tries++ {
		err := connectToItselfThenListen(t)
		// Another process may take the port while it is free, but not every time.
		if !errors.Is(err, unix.EADDRINUSE) || tries == 5 {
			must(t, err)
			return
		}
	}
}

func connectToItselfThenListen(t *testing.T) error {
	dead := listen(t, loopback, false)
	dead.close()
	fd, err := netpoll.Connect(dead.local, netpoll.Options{Local: dead.local.IP})
	if err == nil {
		s := own(t, fd)
		wantSyscallError(t, s.finishConnect(), unix.ECONNREFUSED)
		s.close()
	} else if runtime.GOOS == "linux" { // other kernels may refuse by themselves
		return err
	}
	if fd, _, err = netpoll.Listen(dead.local, false); err == nil {
		unix.Close(fd)
	}
	return err
}

func TestSharedPortOfTheKernelsChoosingCanBeUsedAgain(t *testing.T) {
	first := connect(t, listen(t, loopback, false).local, netpoll.Options{Local: loopback.IP, Share: true})
	second := connect(t, listen(t, loopback, false).local, netpoll.Options{Local: first.local.IP, Share: true})
	if first.local != second.local {
		t.Errorf("the sockets are bound to %v and %v", first.local, second.local)
	}
}
