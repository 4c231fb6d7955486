package httppool

import (
	"hash/maphash"
	"net/http"
	"sync"
	"sync/atomic"

	"github.com/berth/berth/loop/httppool/internal/http1"
)

const (
	// cachedRoutes is how many hosts can have a handle at once.
	cachedRoutes = 64
	// hotUses is how many requests in a row must find a route cached before it gets
	// a handle, which a host that is visited now and then would not repay.
	hotUses = 4
)

// A routeCache holds the direct routes that were used last. Each has one place, by its host.
type routeCache struct {
	// recent holds about one *recentRoutes for each processor, so a request waits for no other.
	recent sync.Pool
	// hot holds the routes that have a handle, which all processors must share.
	hot [cachedRoutes]atomic.Pointer[route]
}

type recentRoutes [cachedRoutes]struct {
	route *route
	uses  int
}

func newRouteCache() *routeCache {
	c := new(routeCache)
	c.recent.New = func() any { return new(recentRoutes) }
	return c
}

// directRoute returns req's route without a proxy.
func (t *Transport) directRoute(req *http.Request) (*route, error) {
	recent := t.routes.recent.Get().(*recentRoutes)
	defer t.routes.recent.Put(recent)
	place := maphash.String(hashSeed, req.URL.Host) % cachedRoutes
	entry := &recent[place]
	if !entry.route.serves(req) {
		r, err := t.newRoute(req, nil)
		if err != nil {
			return nil, err
		}
		entry.route, entry.uses = r, 0
	} else if entry.uses++; entry.uses == hotUses {
		entry.route = t.routes.withHandle(entry.route, place)
	}
	return entry.route, nil
}

// serves reports whether r, a direct route or nil, is req's.
func (r *route) serves(req *http.Request) bool {
	secure := req.URL.Scheme == "https"
	return r != nil && r.urlHost == req.URL.Host && r.secure == secure && r.onlyHTTP1 == (secure && http1.IsUpgrade(req.Header))
}

// withHandle returns the copy of r that has a [loop.Peer].
func (c *routeCache) withHandle(r *route, place uint64) *route {
	old := c.hot[place].Load()
	if old != nil && old.peer == r.peer && old.urlHost == r.urlHost {
		return old
	}
	hot := *r
	hot.handle = r.loop.Peer(r.peer)
	if !c.hot[place].CompareAndSwap(old, &hot) {
		return c.withHandle(r, place)
	}
	return &hot
}
