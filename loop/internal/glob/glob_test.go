package glob

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"
)

func setOf(patterns ...string) *Set {
	values := map[string]string{}
	for _, p := range patterns {
		values[p] = p
	}
	return Compile(values)
}

func TestTheLongestPatternThatFitsWins(t *testing.T) {
	s := setOf("pg/*", "pg/eu/*", "*.example:443", "*", "a*a", "pg/x", "[a]?")
	for names, want := range map[string]string{
		"pg/": "pg/*", "pg/eu/1": "pg/eu/*", "pg/eu/a.example:443": "*.example:443", "PG/1": "*",
		"pg/x": "pg/x", "pg/xy": "pg/*", "a": "*", "aa": "a*a", "[a]?": "[a]?", "ab": "*",
		"other pg/eu/1 pg/2": "pg/eu/*",
	} {
		if got := s.Match(strings.Fields(names)...); got != want {
			t.Errorf("%s: got %q, want %q", names, got, want)
		}
	}
	if got := setOf("a").Match("b", "") + setOf().Match("a"); got != "" {
		t.Errorf("got %q where nothing fits", got)
	}
}

func TestMatchAgreesWithAScanOfRegularExpressions(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	text := func(alphabet string, most int) string {
		b := make([]byte, 1+random.IntN(most))
		for i := range b {
			b[i] = alphabet[random.IntN(len(alphabet))]
		}
		return string(b)
	}
	for range 200 {
		var patterns []string
		var expressions []*regexp.Regexp
		for range 1 + random.IntN(30) {
			p := text("abc*", 7)
			patterns, expressions = append(patterns, p), append(expressions, regexp.MustCompile("^"+strings.ReplaceAll(p, "*", ".*")+"$"))
		}
		s := setOf(patterns...)
		for range 50 {
			name, want, wantKey := text("abc", 9), "", "~"
			for i, p := range patterns {
				if key := fmt.Sprint(9-len(p), strings.Count(p, "*"), p); expressions[i].MatchString(name) && key < wantKey {
					want, wantKey = p, key
				}
			}
			if got := s.Match(name); got != want {
				t.Fatalf("%q among %q: got %q, want %q", name, patterns, got, want)
			}
		}
	}
}

var shapes = []string{"pg/tenant-%d/*", "*.tenant-%d.example:443", "https://*.tenant-%d.example:*", "*/tenant-%d/*"}

func thousandOf(shape string) *Set {
	var patterns []string
	for i := range 1000 {
		patterns = append(patterns, fmt.Sprintf(shape, i))
	}
	return setOf(patterns...)
}

func (n *node) mostPatterns() int {
	most := len(n.patterns)
	for _, child := range n.children {
		most = max(most, child.mostPatterns())
	}
	return most
}

func TestPatternsThatShareAPieceAreFiledApart(t *testing.T) {
	for _, shape := range shapes {
		if n := thousandOf(shape).root.mostPatterns(); n != 1 {
			t.Errorf("%s: a name would be tried against %d patterns", shape, n)
		}
	}
}

func BenchmarkMatch(b *testing.B) {
	for _, shape := range shapes {
		s, names := thousandOf(shape), make([]string, 100_000)
		for i := range names {
			names[i] = strings.ReplaceAll(fmt.Sprintf(shape, i%1000), "*", fmt.Sprint("peer", i))
		}
		b.Run(shape, func(b *testing.B) {
			for i := 0; b.Loop(); i++ {
				if s.Match(names[i%len(names)]) == "" {
					b.Fatal("nothing fits")
				}
			}
		})
	}
}
