package httppool

import (
	"crypto/rand"
	"fmt"
	"hash/maphash"
	"maps"
	"strings"
	"sync/atomic"
	"weak"

	"github.com/berth/berth/loop"
)

// class is that of all the transports' peers, unless the user's config gives them another.
const class = "http"

const maxNameBytes = 64

// newTag returns what keeps a transport's connections apart from those of other
// transports. It is empty for one with no settings of its own, which shares them.
func newTag(l *loop.Loop, o *options) string {
	switch {
	case o.name != "":
		return numberName(l, o.name)
	case o.customised:
		return rand.Text()[:13]
	}
	return ""
}

// groupOf returns the name that stands for all the peers with a tag.
func groupOf(tag string) string { return strings.TrimSpace("httppool " + tag) }

func checkName(name string) error {
	const allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_."
	if len(name) > maxNameBytes || strings.Trim(name, allowed) != "" {
		return fmt.Errorf("httppool: WithName(%.100q): use up to %d letters, digits, '-', '_' and '.'", name, maxNameBytes)
	}
	return nil
}

type nameOnLoop struct {
	loop weak.Pointer[loop.Loop]
	name string
}

// nameUses counts the transports that have had each name. A table is replaced, never
// changed, and there are many so that each stays quick to copy.
var nameUses [256]atomic.Pointer[map[nameOnLoop]int]

// numberName numbers the second and later uses of name on l. Functions cannot be
// compared, so two transports can never be shown to have the same settings.
func numberName(l *loop.Loop, name string) string {
	key := nameOnLoop{weak.Make(l), name}
	table := &nameUses[maphash.String(hashSeed, name)%uint64(len(nameUses))]
	old, uses := table.Load(), map[nameOnLoop]int{}
	if old != nil {
		maps.Copy(uses, *old)
		maps.DeleteFunc(uses, func(k nameOnLoop, _ int) bool { return k.loop.Value() == nil })
	}
	uses[key]++
	switch {
	case !table.CompareAndSwap(old, &uses):
		return numberName(l, name)
	case uses[key] == 1:
		return name
	}
	return fmt.Sprintf("%s#%d", name, uses[key])
}

// nameFor sets the peer's name, and the plainer names whose settings it follows.
func (t *Transport) nameFor(r *route, scheme string) {
	host := scheme + "://" + r.origin
	plain, login, key := host, "", " tag="
	if r.secure || r.firstHopIsSecure() {
		key = " tls="
	}
	r.contact.Groups = []string{t.group}
	if r.proxy != nil {
		if r.forwarded {
			plain = scheme + "://*"
		} else {
			// The host's limit and pause apply, but its addresses are not the proxy's.
			r.contact.Groups = []string{host, t.group}
		}
		plain += " via " + r.proxy.Scheme + "://" + r.firstHop
		if user := r.proxy.User; user != nil {
			login = fmt.Sprintf(" auth=%016x", maphash.String(hashSeed, user.String()))
		}
	}
	r.peer, r.contact.Follows = plain+login, []string{plain}
	if t.tag != "" {
		r.peer += key + t.tag
	}
	if t.name != "" {
		r.contact.Follows = []string{plain + key + t.name, plain}
	}
	if r.onlyHTTP1 {
		r.peer += " upgrade"
	}
}
