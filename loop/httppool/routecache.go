package httppool

import (
	"hash/maphash"
	"net/http"
	"sync"
)

const (
	// cachedRoutes is how many hosts can have a handle at once.
	cachedRoutes = 64
	// hotUses is how many requests in a row must find a route cached before it gets
	// a handle, which a host that is visited now and then would not repay.
	hotUses = 4
)

var routeSeed = maphash.MakeSeed()

// A routeCache holds the direct routes that were used last. Each has one place, by its host.
type routeCache struct {
	// recent holds about one *recentRoutes for each processor, so a request waits for no other.
	recent sync.Pool
	// hot holds the routes that have a handle, which all processors must share. The
	// table is owned by whoever receives it, until they send it back.
	hot chan map[uint64]*route
}

type recentRoutes [cachedRoutes]struct {
	route *route
	uses  int
}

func newRouteCache() *routeCache {
	c := &routeCache{hot: make(chan map[uint64]*route, 1)}
	c.recent.New = func() any { return new(recentRoutes) }
	c.hot <- map[uint64]*route{}
	return c
}

// directRoute returns req's route without a proxy.
func (t *Transport) directRoute(req *http.Request) (*route, error) {
	recent := t.routes.recent.Get().(*recentRoutes)
	defer t.routes.recent.Put(recent)
	place := maphash.String(routeSeed, req.URL.Host) % cachedRoutes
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
	return r != nil && r.urlHost == req.URL.Host && r.secure == secure && r.onlyHTTP1 == (secure && isUpgrade(req.Header))
}

// withHandle returns the twin of r that has a [loop.Peer].
func (c *routeCache) withHandle(r *route, place uint64) *route {
	hot := <-c.hot
	defer func() { c.hot <- hot }()
	if twin := hot[place]; twin != nil && twin.peer == r.peer && twin.urlHost == r.urlHost {
		return twin
	}
	twin := *r
	twin.handle = r.loop.Peer(r.peer)
	hot[place] = &twin
	return &twin
}
