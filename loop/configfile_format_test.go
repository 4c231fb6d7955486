package loop_test

import (
	"reflect"
	"testing"
	"time"

	"github.com/berth/berth/loop"
)

func TestAFileOfTheFirstFormatLoadsWhole(t *testing.T) {
	// Keys that came later keep their defaults.
	want := loop.DefaultConfig()
	want.MaxConnections, want.MaxPerPeer, want.MaxInbound = 150, 12, 40
	want.MaxConnecting, want.MaxConnectingTotal, want.MaxWaiters = 4, 60, 50_000
	want.CheckoutTimeout, want.ConnectTimeout = 45*time.Second, 90*time.Second
	want.ConnectRetries, want.RetryBackoff, want.FailFast = 5, 250*time.Millisecond, 2*time.Second
	want.Eviction, want.PunchedGrace, want.FairWait = "balanced", 3*time.Second, 75*time.Millisecond
	want.ContactCache, want.DNSTTL = 2500, 10*time.Second
	want.IdleTimeout, want.MaxLifetime = 5*time.Minute, time.Hour
	want.KeepAlive, want.LeakAfter = 20*time.Second, 2*time.Minute
	want.Peers = map[string]loop.PeerConfig{
		"db.example:5432": {
			Addrs: []string{"192.0.2.1:5432", "[2001:db8::1]:5432"},
			Min:   2, Max: 8, Pinned: true, Paused: true, PauseOnFailure: true,
		},
		"cache": {Addrs: []string{"/run/cache.sock"}},
	}

	got, err := loop.LoadConfig("testdata/format1.toml")
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Fatalf("got  %+v, error %v\nwant %+v", got, err, want)
	}
	if _, err := loop.New(got); err != nil {
		t.Errorf("the file loads, but New refuses it: %v", err)
	}
}
