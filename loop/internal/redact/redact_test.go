package redact

import (
	"errors"
	"fmt"
	"io"
	"net/url"
	"strings"
	"testing"
)

func TestOnlyPasswordsAreHidden(t *testing.T) {
	for peer, want := range map[string]string{
		"redis://ann:swordfish@db:6379/0":      "redis://ann:xxxxx@db:6379/0",
		"redis://:sw@rd/fish@db":               "redis://:xxxxx@db",
		"ann:swordfish@tcp(db:3306)/shop":      "ann:xxxxx@tcp(db:3306)/shop",
		"postgres://db/shop?password=fish&a=b": "postgres://db/shop?password=xxxxx&a=b",
		"host=db Password='sword fish' a=b":    "host=db Password=xxxxx a=b",
		"host=db password = fish a=b":          "host=db password = xxxxx a=b",
		`host=db password='sword\' fish' a=b`:  "host=db password=xxxxx a=b",
		`Server=db;Password="sword fish"`:      "Server=db;Password=xxxxx",
		"Server=db;Pwd={sword fish}":           "Server=db;Pwd=xxxxx",
		"https://db/?passwd=fish&a=b":          "https://db/?passwd=xxxxx&a=b",
		"host=db password=a&b user=c":          "host=db password=xxxxx user=c",
		"host=db password=a;b user=c":          "host=db password=xxxxx user=c",
		"password=a&b":                         "password=xxxxx",
		"Password=a b;":                        "Password=xxxxx;",
		"Password=a b;User Id=c":               "Password=xxxxx;User Id=c",
		"Server=db; Password=a b; User Id=c":   "Server=db; Password=xxxxx; User Id=c",
		"Server=db;Pwd={a}};b};Uid=c":          "Server=db;Pwd=xxxxx;Uid=c",
		`Server=db;Pwd="a"";b";Uid=c`:          "Server=db;Pwd=xxxxx;Uid=c",
		"Server=db;Password=;Uid=c":            "Server=db;Password=;Uid=c",
		"pg://db?password=a&b&c=d":             "pg://db?password=xxxxx&c=d",
		"pg://db:5432/x?password=a@b":          "pg://db:5432/x?password=xxxxx",
		"pg://ann:1234@db":                     "pg://ann:xxxxx@db",
		"pg://ann@corp:fish@db":                "pg://ann@corp:xxxxx@db",
		"pg://ann:fish@db/x?role=a@b":          "pg://ann:xxxxx@db/x?role=a@b",
		"https://ann:fish@host/@name":          "https://ann:xxxxx@host/@name",
		"https://ann:fish@a.example/to/b@c":    "https://ann:xxxxx@a.example/to/b@c",
		"https://a:443 via http://b:c@proxy":   "https://a:443 via http://b:xxxxx@proxy",
		"https://host:443/@name":               "https://host:443/@name",
		"https://[::1]:443/@name":              "https://[::1]:443/@name",
		"host:443/@name":                       "host:443/@name",
		"unix:@name":                           "unix:@name",
		"ann@db:22":                            "ann@db:22",
		"https://db/a:b@c":                     "https://db/a:b@c",
		"[2001:db8::1]:443":                    "[2001:db8::1]:443",
	} {
		if got := Peer(peer); got != want {
			t.Errorf("Peer(%q) = %q, want %q", peer, got, want)
		}
	}
}

func TestPasswordIsHiddenBeforeTheTextIsCutShort(t *testing.T) {
	if got := Quote("redis://ann:" + strings.Repeat("swordfish", MaxQuoted) + "@db"); got != `"redis://ann:xxxxx@db"` {
		t.Errorf("got %s", got)
	}
}

func TestTextHidesEverySecretAndNothingElse(t *testing.T) {
	for _, c := range []struct{ text, peer, want string }{
		{"dial tcp 10.0.0.1:80: refused", "10.0.0.1:80", "dial tcp 10.0.0.1:80: refused"},
		{"login: no user bob@db", "db", "login: no user bob@db"},
		{`said "error: no user bob@db"`, "db", `said "error: no user bob@db"`},
		{`Get "https://host:443/@name": EOF`, "db", `Get "https://host:443/@name": EOF`},
		{"via http://a:one@proxy to pg://b:two@db", "db", "via http://a:xxxxx@proxy to pg://b:xxxxx@db"},
		{"bad host=db password='o ne'", "db", "bad host=db password=xxxxx"},
		{"bad password=a&b: refused; waited 1s", "db", "bad password=xxxxx: refused; waited 1s"},
		{"bad Server=db;Password=a b;Uid=c: refused", "db", "bad Server=db;Password=xxxxx;Uid=c: refused"},
		{"bad Password=a b;", "db", "bad Password=xxxxx;"},
		{`Get "http://h/?password=a b": EOF`, "db", `Get "http://h/?password=xxxxx": EOF`},
		{"no route to pg://b:t wo@db", "pg://b:t wo@db", "no route to pg://b:xxxxx@db"},
		{`peer "b:t\" wo@db" is down`, `b:t" wo@db`, `peer "b:xxxxx@db" is down`},
		{"AUTH hunter2 failed", "redis://:hunter2@db", "AUTH xxxxx failed"},
		{`no role "postgres"`, "postgres://postgres:postgres@db", `no role "postgres"`},
		{"dial 127.0.0.1: refused", "redis://:1@db", "dial 127.0.0.1: refused"},
	} {
		got := Text(c.text, c.peer)
		if got != c.want || Text(got, c.peer) != got {
			t.Errorf("Text(%q, %q) = %q and then %q, want %q", c.text, c.peer, got, Text(got, c.peer), c.want)
		}
	}
}

func TestPiecesThatAParserQuotesAreHidden(t *testing.T) {
	for _, password := range []string{"sword/fish", "sword#fish", "sword fish", "sword%fish"} {
		peer := "redis://ann:" + password + "@db"
		_, err := url.Parse(peer)
		if got := Text(err.Error(), peer); strings.Contains(got, "sword") || strings.Contains(got, "fi") {
			t.Errorf("%v became %s", err, got)
		}
	}
}

func TestErrorStillMatchesItsOriginal(t *testing.T) {
	if Error(io.EOF, "db") != io.EOF {
		t.Error("an error without a secret was replaced")
	}
	err := Error(fmt.Errorf("login: %w", &url.Error{Op: "dial", URL: "pg://ann:fish@db", Err: io.EOF}), "db")
	for link := err; link != nil; link = errors.Unwrap(link) {
		if strings.Contains(link.Error(), "fish") {
			t.Error(link)
		}
	}
	if _, found := errors.AsType[*url.Error](err); !found || !errors.Is(err, io.EOF) {
		t.Errorf("%v does not match its original", err)
	}
}
