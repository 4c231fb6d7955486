package inspect

import (
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/berth/berth/loop"
	"github.com/berth/berth/loop/internal/redact"
)

const (
	defaultTop = 15
	maxTop     = 1000
)

var peerOrders = map[string]func(a, b loop.PeerSnapshot) int{
	"slots":     func(a, b loop.PeerSnapshot) int { return cmp.Or(loop.BySlots(a, b), loop.ByWaiters(a, b)) },
	"waiters":   func(a, b loop.PeerSnapshot) int { return cmp.Or(loop.ByWaiters(a, b), loop.BySlots(a, b)) },
	"lease_age": loop.ByLeaseAge,
	"wait":      func(a, b loop.PeerSnapshot) int { return cmp.Compare(b.LongestWait, a.LongestWait) },
	"name":      func(a, b loop.PeerSnapshot) int { return strings.Compare(a.Name, b.Name) },
}

var leaseOrders = map[string]func(a, b lease) int{
	"age":  oldestFirst,
	"peer": func(a, b lease) int { return strings.Compare(a.Peer, b.Peer) },
	"site": func(a, b lease) int { return strings.Compare(a.Site, b.Site) },
}

// A query is what a request asks to see.
type query struct {
	Search, Sort, Leases string
	// Peer is the one peer to show, if OnePeer is set.
	Peer    string
	OnePeer bool
	Top     int

	json bool
	// given holds the valid parameters, for links to keep.
	given url.Values
}

// parseQuery returns a query that is fit to draw a page with, even with an error.
func parseQuery(raw string) (query, error) {
	values, err := url.ParseQuery(raw)
	if err != nil {
		err = fmt.Errorf("the query cannot be read: %w", err)
	}
	q := query{
		Search: strings.TrimSpace(values.Get("q")), Peer: values.Get("peer"), OnePeer: values.Has("peer"),
		Sort: cmp.Or(values.Get("sort"), "slots"), Leases: cmp.Or(values.Get("leases"), "age"), Top: defaultTop,
		json: values.Get("format") == "json", given: url.Values{},
	}
	err = cmp.Or(
		err,
		oneOf("format", cmp.Or(values.Get("format"), "html"), []string{"html", "json"}),
		oneOf("sort", q.Sort, slices.Sorted(maps.Keys(peerOrders))),
		oneOf("leases", q.Leases, slices.Sorted(maps.Keys(leaseOrders))),
	)
	if err != nil {
		return q, err
	}
	if text := values.Get("top"); text != "" {
		if q.Top, err = strconv.Atoi(text); err != nil || q.Top < 1 || q.Top > maxTop {
			return q, fmt.Errorf("top is %s; use a whole number from 1 to %d", redact.Quote(text), maxTop)
		}
	}
	for _, key := range []string{"q", "peer", "sort", "leases", "top"} {
		if values.Has(key) {
			q.given.Set(key, values.Get(key))
		}
	}
	return q, nil
}

func oneOf(key, value string, allowed []string) error {
	if slices.Contains(allowed, value) {
		return nil
	}
	return fmt.Errorf("%s is %s; use one of %s", key, redact.Quote(value), strings.Join(allowed, ", "))
}

// matches looks only at what the page would show, or a search could guess a password.
func (q query) matches(name string) bool {
	if q.OnePeer {
		return redact.Peer(name) == q.Peer
	}
	return q.Search == "" || strings.Contains(strings.ToLower(redact.Peer(name)), strings.ToLower(q.Search))
}

// With returns a link to this page with one parameter changed. It has no path, so it
// works wherever the page is mounted.
func (q query) With(key, value string) string {
	values := maps.Clone(q.given)
	values.Set(key, value)
	return "?" + values.Encode()
}

// AllPeers returns a link to the list of peers, as it was sorted and searched.
func (q query) AllPeers() string {
	values := maps.Clone(q.given)
	values.Del("peer")
	return "?" + values.Encode()
}

// Overview returns a link to the whole page, with no search.
func (q query) Overview() string { return "?" + q.Kept().Encode() }

// A peerLink is a peer's name, which opens its page.
type peerLink struct{ Name, Link string }

func (q query) Link(peer string) peerLink { return peerLink{peer, q.With("peer", peer)} }

// Kept returns the parameters that a new search keeps.
func (q query) Kept() url.Values {
	values := maps.Clone(q.given)
	values.Del("q")
	values.Del("peer")
	return values
}

// More returns a link to longer tables, or "" if they are at their longest.
func (q query) More() string {
	if q.Top == maxTop {
		return ""
	}
	return q.With("top", strconv.Itoa(min(10*q.Top, maxTop)))
}

// A heading is a column's title, which sorts its table.
type heading struct {
	Title, Link string
	Sorted      bool
}

func (q query) Heading(title, key, order string) heading {
	current := q.Sort
	if key == "leases" {
		current = q.Leases
	}
	return heading{title, q.With(key, order), current == order}
}
