// Package glob finds the longest of many patterns that fits a name. In a pattern, *
// stands for any text, and every other byte for itself.
package glob

import (
	"cmp"
	"maps"
	"slices"
	"strings"
)

// A Set maps patterns to values. It never changes, so any goroutine may use it.
//
// Each pattern is filed in a radix tree under one of its literal pieces: the one that
// fewest other patterns have. A look-up tries only the patterns whose piece occurs in
// the name, so its cost follows the name's length and not the number of patterns.
type Set struct {
	// root itself holds the patterns that have nothing but stars.
	root node
}

type node struct {
	// label is the text between the parent and this node.
	label string
	// firsts holds the first byte of each child's label.
	firsts   []byte
	children []*node
	// patterns are in order of rank.
	patterns []*pattern
}

type pattern struct {
	// pieces is the text around the stars. The first and the last may be empty.
	pieces []string
	// rank is 0 for the pattern that wins over all others.
	rank  int
	value string
}

// Compile makes a set from a map of patterns to values.
func Compile(values map[string]string) *Set {
	texts := slices.SortedFunc(maps.Keys(values), func(a, b string) int {
		return cmp.Or(len(b)-len(a), strings.Count(a, "*")-strings.Count(b, "*"), strings.Compare(a, b))
	})
	patterns, uses := make([]*pattern, len(texts)), map[string]int{}
	for rank, text := range texts {
		patterns[rank] = &pattern{strings.Split(text, "*"), rank, values[text]}
		for _, piece := range patterns[rank].pieces {
			uses[piece]++
		}
	}
	s := new(Set)
	for _, p := range patterns {
		key := ""
		for _, piece := range p.pieces {
			if key == "" || piece != "" && cmp.Or(uses[piece]-uses[key], len(key)-len(piece)) < 0 {
				key = piece
			}
		}
		s.root.insert(key, p)
	}
	return s
}

func (n *node) insert(key string, p *pattern) {
	for key != "" {
		i := slices.Index(n.firsts, key[0])
		if i < 0 {
			i = len(n.children)
			n.firsts, n.children = append(n.firsts, key[0]), append(n.children, &node{label: key})
		}
		child, shared := n.children[i], 0
		for shared < min(len(key), len(child.label)) && key[shared] == child.label[shared] {
			shared++
		}
		if shared < len(child.label) {
			n.children[i] = &node{label: key[:shared], firsts: []byte{child.label[shared]}, children: []*node{child}}
			child.label = child.label[shared:]
		}
		n, key = n.children[i], key[shared:]
	}
	n.patterns = append(n.patterns, p)
}

// Match returns the value of the longest pattern that fits any of names, or "". Of two
// that are as long, the one with fewer stars wins, and then the first in byte order.
func (s *Set) Match(names ...string) string {
	var best *pattern
	for _, name := range names {
		best = s.root.improve(best, name)
		for start := range len(name) {
			for n, rest := s.root.next(name[start:]); n != nil; n, rest = n.next(rest) {
				best = n.improve(best, name)
			}
		}
	}
	if best == nil {
		return ""
	}
	return best.value
}

// next returns the child whose label starts text, if there is one, and the rest of text.
func (n *node) next(text string) (*node, string) {
	if text != "" {
		if i := slices.Index(n.firsts, text[0]); i >= 0 && strings.HasPrefix(text, n.children[i].label) {
			return n.children[i], text[len(n.children[i].label):]
		}
	}
	return nil, ""
}

// improve returns the best of n's patterns that fits name, unless best ranks above it.
func (n *node) improve(best *pattern, name string) *pattern {
	for _, p := range n.patterns {
		if best != nil && p.rank >= best.rank {
			break
		}
		if p.fits(name) {
			return p
		}
	}
	return best
}

func (p *pattern) fits(name string) bool {
	last := len(p.pieces) - 1
	rest, ok := strings.CutPrefix(name, p.pieces[0])
	if !ok || last == 0 {
		return ok && rest == ""
	}
	// Taking each piece at its first place leaves the most for the others.
	for _, piece := range p.pieces[1:last] {
		if _, rest, ok = strings.Cut(rest, piece); !ok {
			return false
		}
	}
	return strings.HasSuffix(rest, p.pieces[last])
}
