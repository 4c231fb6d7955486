package netpoll

import (
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func TestPathIsDeadOnceRetriesHaveGoneUnansweredForFourPeriods(t *testing.T) {
	for name, c := range map[string]struct {
		info    unix.TCPInfo
		silence uint32
		want    PathState
	}{
		"silence":                   {unix.TCPInfo{Retransmits: 4, Backoff: 4}, 4000, PathDead},
		"ICMP unreachable":          {unix.TCPInfo{Retransmits: 9}, 4000, PathDead},
		"a short outage":            {unix.TCPInfo{Retransmits: 9}, 3999, PathPending},
		"a write after a long lull": {unix.TCPInfo{}, 9000, PathPending},
		"a closed window":           {unix.TCPInfo{Backoff: 6}, 9000, PathPending},
	} {
		c.info.Last_ack_recv, c.info.Last_data_recv = c.silence, c.silence
		if got := judgePath(&c.info, time.Second, func() bool { return false }); got != c.want {
			t.Errorf("%s: state %d, want %d", name, got, c.want)
		}
	}
}
