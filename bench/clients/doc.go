// Package clients tests httppool under popular libraries that take an
// http.RoundTripper, against servers on loopback. It is a module of its own, so
// that berth does not depend on them.
package clients
