package wan

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// A Link carries packets until it is closed.
type Link struct {
	// Near and Far are the IP addresses of a [Mirror].
	Near, Far string

	devices []*os.File
	running sync.WaitGroup
}

var mirrors atomic.Int32

// Mirror makes a link on which Far is this host again, one delay away. Nodes listen
// on Near and dial each other's ports at Far, which is also where they see each
// other come from. Each mirror has addresses of its own.
func Mirror(c Conditions) (*Link, error) {
	n := mirrors.Add(1)
	name := fmt.Sprint("mirror", n)
	l := &Link{Near: fmt.Sprintf("10.9.%d.1", n), Far: fmt.Sprintf("10.9.%d.2", n)}
	err := l.open(unix.IFF_TUN, name)
	if err == nil {
		err = ip("addr add "+l.Near+"/24 dev "+name, "link set "+name+" txqueuelen 10000 up")
	}
	if err != nil {
		l.Close()
		return nil, err
	}
	l.carry(l.devices[0], l.devices[0], c, turnBack)
	return l, nil
}

// Cable makes two Ethernet devices, each of which receives what the other sends.
// They are down, and in the calling thread's network namespace.
func Cable(a, b string, c Conditions) (*Link, error) {
	l := &Link{}
	if err := l.open(unix.IFF_TAP, a, b); err != nil {
		l.Close()
		return nil, err
	}
	l.carry(l.devices[0], l.devices[1], c, frameFlow)
	c.Seed++
	l.carry(l.devices[1], l.devices[0], c, frameFlow)
	return l, nil
}

// Close removes the link's devices, and drops what is on its way.
func (l *Link) Close() {
	for _, device := range l.devices {
		device.Close()
	}
	l.running.Wait()
}

func (l *Link) open(mode uint16, names ...string) error {
	if !Isolated() {
		return errors.New("wan: links are made only inside Isolate")
	}
	for _, name := range names {
		request, err := unix.NewIfreq(name)
		if err != nil {
			return fmt.Errorf("wan: device name %q: %w", name, err)
		}
		fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
		if err != nil {
			return &os.PathError{Op: "open", Path: "/dev/net/tun", Err: err}
		}
		request.SetUint16(mode | unix.IFF_NO_PI)
		if err := unix.IoctlIfreq(fd, unix.TUNSETIFF, request); err != nil {
			unix.Close(fd)
			return fmt.Errorf("wan: making device %s: %w", name, err)
		}
		l.devices = append(l.devices, os.NewFile(uintptr(fd), name))
	}
	return nil
}

func (l *Link) carry(from, to *os.File, c Conditions, inspect func([]byte) string) {
	sent := make(chan packet, 1024)
	l.running.Go(func() { c.delay(from, sent, inspect) })
	l.running.Go(func() { deliver(sent, to) })
}

// turnBack swaps an IPv4 packet's addresses, which leaves its checksums right, and
// returns its flow.
func turnBack(p []byte) string {
	if len(p) >= 20 && p[0]>>4 == 4 {
		source := [4]byte(p[12:16])
		copy(p[12:16], p[16:20])
		copy(p[16:20], source[:])
	}
	return packetFlow(p)
}

func frameFlow(frame []byte) string {
	const header = 14
	if len(frame) < header || frame[12] == 0x08 && frame[13] == 0x06 { // ARP
		return ""
	}
	return packetFlow(frame[header:])
}

// packetFlow returns an IP packet's addresses and ports, or "" for the likes of
// neighbour discovery.
func packetFlow(p []byte) string {
	switch {
	case len(p) >= 24 && p[0]>>4 == 4:
		return string(p[12:24])
	case len(p) >= 44 && p[0]>>4 == 6 && (p[6] == unix.IPPROTO_TCP || p[6] == unix.IPPROTO_UDP):
		return string(p[8:44])
	}
	return ""
}
