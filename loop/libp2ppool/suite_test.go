package libp2ppool_test

import (
	"fmt"
	"testing"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/network"
	suite "github.com/libp2p/go-libp2p/p2p/transport/testsuite"

	"github.com/berth/berth/loop/internal/looptest"
)

func TestLibp2pTransportSuite(t *testing.T) {
	for _, slots := range []int{200, 8} {
		t.Run(fmt.Sprint("cap ", slots), func(t *testing.T) {
			// The suite opens thousands of streams, and runs on libp2p's own TCP with no limits too.
			unlimited := libp2p.ResourceManager(&network.NullResourceManager{})
			a, b := newPooledHost(t, slots, unlimited), newPooledHost(t, slots, unlimited)
			suite.SubtestTransport(t, transportOf(a), transportOf(b), loopback, a.ID())
			for _, h := range []pooledHost{a, b} {
				looptest.Until(t, "every slot is free", func() bool { return looptest.Stats(t, h.loop).Open == 0 })
			}
		})
	}
}
