package httppool

import (
	"hash/maphash"
	"net/http"
	"sync"

	"github.com/berth/berth/loop/httppool/internal/http1"
)

// recentRoutes holds the direct routes that were used last, which saves building their names
// and contacts for each request. Each has one place, by its host.
type recentRoutes [64]*route

// newRouteCache returns a pool of about one *recentRoutes for each processor, so that a request waits for no other.
func newRouteCache() *sync.Pool { return &sync.Pool{New: func() any { return new(recentRoutes) }} }

// directRoute returns req's route without a proxy.
func (t *Transport) directRoute(req *http.Request) (_ *route, err error) {
	recent := t.routes.Get().(*recentRoutes)
	defer t.routes.Put(recent)
	place := &recent[maphash.String(hashSeed, req.URL.Host)%uint64(len(recent))]
	if !(*place).serves(req) {
		*place, err = t.newRoute(req, nil)
	}
	return *place, err
}

// serves reports whether r, a direct route or nil, is req's.
func (r *route) serves(req *http.Request) bool {
	secure := req.URL.Scheme == "https"
	return r != nil && r.urlHost == req.URL.Host && r.secure == secure && r.onlyHTTP1 == (secure && http1.IsUpgrade(req.Header))
}
