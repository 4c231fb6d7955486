package loop

import (
	"fmt"
	"slices"

	"github.com/berth/berth/loop/internal/redact"
)

const maxClassName = 256

// DeclareClass says that the program will use the named class; see [Contact.Class]. From then on
// the other classes leave room for it, so that its first checkout does not find the cap taken.
// An adapter calls it when it is constructed. It does not wait, not even for Run.
//
// A class is never forgotten, so use a few fixed names. A name that no contact could have is ignored.
func (l *Loop) DeclareClass(name string) {
	var known []string
	if list := l.declared.Load(); list != nil {
		known = *list
	}
	if name == "" || checkClassName(name) != nil || slices.Contains(known, name) {
		return
	}
	if declare := step(func(r *reactor) { r.pool.DeclareClass(name) }); !l.trySend(declare) {
		go l.post(declare)
	}
	// Of two calls at once, one's name may be lost here. That costs only a second message.
	known = append(slices.Clip(known), name)
	l.declared.Store(&known)
}

func checkClassName(name string) error {
	if len(name) > maxClassName {
		return fmt.Errorf("class name %s has %d bytes; the limit is %d", redact.Quote(name), len(name), maxClassName)
	}
	return nil
}
