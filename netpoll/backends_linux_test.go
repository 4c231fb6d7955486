package netpoll_test

import (
	"testing"

	"github.com/berth/berth/netpoll"
)

var backends = []backend{
	{"epoll", openNative},
	onModel("kqueue-freebsd-model", netpoll.KeventDialect{}),
	onModel("kqueue-macos-model", netpoll.KeventDialect{LowWaterLimit: 4096}),
	onModel("kqueue-interrupted-model", netpoll.KeventDialect{Signals: true}),
}

func onModel(name string, d netpoll.KeventDialect) backend {
	return backend{name, func(t *testing.T) (*netpoll.Poller, error) { return netpoll.OpenOnModel(t, d) }}
}
