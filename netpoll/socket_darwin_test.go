package netpoll_test

import (
	"testing"

	"golang.org/x/sys/unix"
)

func TestSocketsRaiseNoSIGPIPE(t *testing.T) {
	dialled, accepted := tcpPair(t)
	for name, s := range map[string]*socket{"dialled": dialled, "accepted": accepted} {
		if s.option(unix.SOL_SOCKET, unix.SO_NOSIGPIPE) == 0 {
			t.Errorf("the %s socket lacks SO_NOSIGPIPE", name)
		}
	}
}
