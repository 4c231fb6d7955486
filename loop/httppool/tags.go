package httppool

import (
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
)

// Tags go into peer names, to keep apart the connections of transports whose
// settings differ. An empty tag means that the connections are shared.
type tags struct {
	// tag is for routes that use TLS, and plainTag for the others.
	tag, plainTag string
	// group and plainGroup name all the peers with those tags, for CloseIdleConnections.
	group, plainGroup string
}

func newTags(l *loop.Loop, o *options) (t tags) {
	switch {
	case o.name != "":
		t.tag = uniqueName(l, o.name)
	case o.hasSettings, o.hasTLS:
		t.tag = rand.Text()[:13]
	}
	if o.name != "" || o.hasSettings {
		t.plainTag = t.tag
	}
	t.group, t.plainGroup = groupOf(t.tag), groupOf(t.plainTag)
	return t
}

func groupOf(tag string) string { return strings.TrimSpace(sharedGroup + " " + tag) }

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

// nameUses counts the transports that have taken each name. Whoever receives the
// map owns it until they send it back.
var nameUses = make(chan map[nameOnLoop]int, 1)

func init() { nameUses <- map[nameOnLoop]int{} }

// uniqueName numbers the second and later uses of name on l. Functions cannot be
// compared, so two transports can never be shown to have the same settings.
func uniqueName(l *loop.Loop, name string) string {
	key := nameOnLoop{weak.Make(l), name}
	uses := <-nameUses
	uses[key]++
	nth := uses[key]
	nameUses <- uses
	if nth > 1 {
		return fmt.Sprintf("%s#%d", name, nth)
	}
	runtime.AddCleanup(l, forgetName, key)
	return name
}

func forgetName(key nameOnLoop) {
	uses := <-nameUses
	delete(uses, key)
	nameUses <- uses
}
