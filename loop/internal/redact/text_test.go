package redact

import "testing"

func TestTextHidesEveryPasswordAndNothingElse(t *testing.T) {
	for _, c := range []struct{ text, peer, want string }{
		{"dial tcp 10.0.0.1:80: refused", "10.0.0.1:80", "dial tcp 10.0.0.1:80: refused"},
		{"login: no user bob@db", "db", "login: no user bob@db"},
		{"via http://a:one@proxy to pg://b:two@db", "db", "via http://a:xxxxx@proxy to pg://b:xxxxx@db"},
		{"bad host=db password='o ne'", "db", "bad host=db password=xxxxx"},
		{"no route to pg://b:t wo@db", "pg://b:t wo@db", "no route to pg://b:xxxxx@db"},
		{`peer "b:t\" wo@db" is down`, `b:t" wo@db`, `peer "b:xxxxx@db" is down`},
	} {
		if got := Text(c.text, c.peer); got != c.want {
			t.Errorf("Text(%q, %q) = %q, want %q", c.text, c.peer, got, c.want)
		}
	}
}
