package redact

import (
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
