package httppool

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"runtime"
	"strings"
	"weak"

	"github.com/berth/berth/loop"
)

const (
	maxNameBytes = 64
	// sharedGroup holds the peers of transports that have no tag.
	sharedGroup = "httppool"
	// defaultTag is no valid name, so no other transport has it.
	defaultTag = "(default)"
)

// Tags go into peer names, to keep apart the connections of transports whose
// settings differ. Transports with no settings of their own share theirs.
type tags struct {
	// tag is for routes that use TLS, and plainTag for the others.
	tag, plainTag string
	// group names all the peers with those tags, for CloseIdleConnections.
	group string
}

func newTags(l *loop.Loop, o *options) (t tags) {
	switch {
	case o.name != "":
		t.tag = uniqueName(l, o.name)
	case o.hasSettings, o.hasTLS:
		t.tag = rand.Text()[:13]
	}
	switch {
	case o.name != "", o.hasSettings:
		t.plainTag = t.tag
	case !claimPlainNames(l, t.tag):
		t.plainTag = cmp.Or(t.tag, defaultTag)
	}
	t.group = strings.TrimSpace(sharedGroup + " " + t.tag)
	return t
}

func checkName(name string) error {
	const allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_."
	if len(name) > maxNameBytes || strings.Trim(name, allowed) != "" {
		return fmt.Errorf("httppool: WithName(%.100q): use up to %d letters, digits, '-', '_' and '.'", name, maxNameBytes)
	}
	return nil
}

// loopNames is what the transports of one loop have taken.
type loopNames struct {
	// uses counts the transports that have each name.
	uses map[string]int
	// plainOwner is the tag of the transports whose peers without TLS have none.
	plainOwner *string
}

// namesByLoop is owned by whoever receives the map, until they send it back.
var namesByLoop = make(chan map[weak.Pointer[loop.Loop]]*loopNames, 1)

func init() { namesByLoop <- map[weak.Pointer[loop.Loop]]*loopNames{} }

func withNames(l *loop.Loop, f func(*loopNames)) {
	key, all := weak.Make(l), <-namesByLoop
	if all[key] == nil {
		all[key] = &loopNames{uses: map[string]int{}}
		runtime.AddCleanup(l, forgetNames, key)
	}
	f(all[key])
	namesByLoop <- all
}

func forgetNames(key weak.Pointer[loop.Loop]) {
	all := <-namesByLoop
	delete(all, key)
	namesByLoop <- all
}

// uniqueName numbers the second and later uses of name on l. Functions cannot be
// compared, so two transports can never be shown to have the same settings.
func uniqueName(l *loop.Loop, name string) (unique string) {
	withNames(l, func(names *loopNames) {
		if names.uses[name]++; names.uses[name] == 1 {
			unique = name
		} else {
			unique = fmt.Sprintf("%s#%d", name, names.uses[name])
		}
	})
	return unique
}

// claimPlainNames reports whether a transport with this tag may leave it out of
// its peers without TLS. The first tag to ask may, so a lone transport always does.
func claimPlainNames(l *loop.Loop, tag string) (granted bool) {
	withNames(l, func(names *loopNames) {
		names.plainOwner = cmp.Or(names.plainOwner, &tag)
		granted = *names.plainOwner == tag
	})
	return granted
}
