package loop

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

const configSample = `max_connections = 1_000 # cap
connect_timeout = "1.5s"
checkout_timeout = 0
eviction = "balanced"

[peers."Db.example:5432"]
addrs = [
  "192.0.2.1:5432",
  "[2001:db8::1]:5432",
]
min = 2
pinned = true

[peers.bare]

[classes.postgres]
match = ["pg/*", "Db.*"]
max = 90
min_interval = "200ms"
`

func configSampleWant() Config {
	want := DefaultConfig()
	want.MaxConnections, want.ConnectTimeout, want.CheckoutTimeout, want.Eviction = 1000, 1500*time.Millisecond, 0, "balanced"
	want.Peers = map[string]PeerConfig{
		"Db.example:5432": {Addrs: []string{"192.0.2.1:5432", "[2001:db8::1]:5432"}, Min: 2, Pinned: true},
		"bare":            {},
	}
	want.Classes = map[string]ClassConfig{"postgres": {Match: []string{"pg/*", "Db.*"}, Max: 90, MinInterval: 200 * time.Millisecond}}
	return want
}

func configWrite(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "berth.toml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func configRead(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func configWantLoads(t *testing.T, text string, want Config) {
	t.Helper()
	if got, err := LoadConfig(configWrite(t, text)); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("loading %q\n got %+v, %v\nwant %+v", text, got, err, want)
	}
}

// configFileFields lists the fields of T that have a key = value line.
func configFileFields[T Config | PeerConfig | ClassConfig]() (fields []reflect.StructField) {
	for field := range reflect.TypeFor[T]().Fields() {
		if field.Name != "Peers" && field.Name != "Classes" && field.Name != "Contact" {
			fields = append(fields, field)
		}
	}
	return fields
}

func TestShippedConfigListsEveryKeyAtItsDefault(t *testing.T) {
	text, want := configRead(t, "../config.toml"), DefaultConfig()
	configWantLoads(t, text, want)

	uncommented := regexp.MustCompile(`(?m)^# (\[|\w+ = )`).ReplaceAllString(text, "$1")
	want.Peers = map[string]PeerConfig{"name": {Addrs: []string{}}}
	want.Classes = map[string]ClassConfig{"name": {Match: []string{}}}
	configWantLoads(t, uncommented, want)

	for _, field := range slices.Concat(configFileFields[Config](), configFileFields[PeerConfig](), configFileFields[ClassConfig]()) {
		if key := configKeyOf(field.Name); !regexp.MustCompile(`(?m)^` + key + ` = .* # \S`).MatchString(uncommented) {
			t.Errorf("config.toml has no commented line for %s", key)
		}
	}
}

// configChange gives field a value that is no default, and returns it as TOML.
func configChange(field reflect.Value) string {
	switch value := field.Addr().Interface().(type) {
	case *int:
		*value = 77
		return "77"
	case *time.Duration:
		*value = 77 * time.Second
		return `"77s"`
	case *bool:
		*value = true
		return "true"
	case *string:
		*value = "balanced"
		return `"balanced"`
	case *[]string:
		*value = []string{"/run/a"}
		return `["/run/a"]`
	}
	panic("no sample for " + field.Type().String())
}

func TestEachKeySetsItsOwnFieldAndNoOther(t *testing.T) {
	for _, field := range configFileFields[Config]() {
		want := DefaultConfig()
		value := configChange(reflect.ValueOf(&want).Elem().FieldByIndex(field.Index))
		configWantLoads(t, configKeyOf(field.Name)+" = "+value, want)
	}
	for _, field := range configFileFields[PeerConfig]() {
		var pc PeerConfig
		value := configChange(reflect.ValueOf(&pc).Elem().FieldByIndex(field.Index))
		want := DefaultConfig()
		want.Peers = map[string]PeerConfig{"p": pc}
		configWantLoads(t, "[peers.p]\n"+configKeyOf(field.Name)+" = "+value, want)
	}
	for _, field := range configFileFields[ClassConfig]() {
		var cc ClassConfig
		value := configChange(reflect.ValueOf(&cc).Elem().FieldByIndex(field.Index))
		want := DefaultConfig()
		want.Classes = map[string]ClassConfig{"http": cc}
		configWantLoads(t, "[classes.http]\n"+configKeyOf(field.Name)+" = "+value, want)
	}
}

func TestConfigReadsTheSameHoweverItIsSaved(t *testing.T) {
	const top = "max_connections=0x3e8\nconnect_timeout='1500ms'\ncheckout_timeout='0'\n'eviction'='''balanced'''\n" +
		"classes.postgres = {match = ['pg/*', 'Db.*'], max = 90, min_interval = '0.2s'}\n"
	const addrs = `addrs = ["192.0.2.1:5432", "[2001:db8::1]:5432"]`
	for name, text := range map[string]string{
		"clean":            configSample,
		"byte-order mark":  "\uFEFF" + configSample,
		"CRLF":             strings.ReplaceAll(configSample, "\n", "\r\n"),
		"single quotes":    strings.ReplaceAll(configSample, `"`, "'"),
		"no final newline": strings.TrimSpace(configSample),
		"indented":         strings.ReplaceAll(configSample, "\n", " \n\t"),
		"upper-case keys":  regexp.MustCompile(`(?m)^\[?\w+`).ReplaceAllStringFunc(configSample, strings.ToUpper),
		"upper-case value": strings.ReplaceAll(configSample, "balanced", "BALANCED"),
		"inline peers":     top + `peers = {bare = {}, "Db.example:5432" = {min = 2, pinned = true, ` + addrs + `}}`,
		"dotted keys":      top + "[peers]\nbare = {}\n'Db.example:5432'.min = +2\n'Db.example:5432'.pinned = true\n'Db.example:5432'." + addrs,
	} {
		t.Run(name, func(t *testing.T) { configWantLoads(t, text, configSampleWant()) })
	}
	configWantLoads(t, "", DefaultConfig())
}

func TestPeersThatDifferInCaseStayApart(t *testing.T) {
	want := DefaultConfig()
	want.Peers = map[string]PeerConfig{"a": {Min: 1}, "A": {Min: 2}}
	configWantLoads(t, "[peers.a]\nmin = 1\n[peers.A]\nmin = 2\n", want)
}

// configMistakes each go wrong on their last line.
var configMistakes = []struct{ text, cause, fix string }{
	{`connect_timeout = 120`, "connect_timeout is 120, which has no unit", `"120s"`},
	{`connect_timeout = "120"`, `connect_timeout is "120", which has no unit`, `"120ms"`},
	{`connect_timeout = 1.5`, "no unit", `"1.5s"`},
	{`connect_timeout = 120s`, "invalid TOML", "connect_timeout must be a number and a unit (ms, s, m or h) in quotes"},
	{`connect_timeout = ""`, `connect_timeout is ""`, "a number and a unit"},
	{`connect_timeout = 0`, "connect_timeout is 0s", "from 1ms to"},
	{`fair_wait = "1,5s"`, `fair_wait is "1,5s"`, `"1.5s"`},
	{`fair_wait = 1,5`, "invalid TOML", `"1.5s"`},
	{`fair_wait = "-1s"`, "fair_wait is -1s", "from 0s to"},
	{`max_lifetime = "1d"`, `max_lifetime is "1d"`, "ms, s, m or h"},
	{`max_lifetime = "5m30"`, `max_lifetime is "5m30"`, "no unit"},
	{`max_lifetime = 00:30:00`, "max_lifetime is 00:30:00", `"1h30m"`},
	{`idle_timeout = false`, "idle_timeout is false", "a number and a unit"},
	{`max_waiters = 1,000,000`, "invalid TOML", "max_waiters must be a whole number with no quotes, commas"},
	{`max_waiters = 1.000`, "max_waiters is 1.000", "whole number"},
	{`max_waiters = "10"`, `max_waiters is "10"`, "no quotes"},
	{`max_waiters = [1]`, "max_waiters is a list", "whole number"},
	{`max_waiters = 99999999999999999999`, "max_waiters is 99999999999999999999", "from 1 to 1000000000"},
	{`max_waiters =`, "invalid TOML", "max_waiters must be"},
	{`max_connections = 0`, "max_connections is 0", "from 1 to"},
	{`max_conections = 1`, `unknown key "max_conections"`, "did you mean max_connections?"},
	{`MaxConnections = 1`, `unknown key "MaxConnections"`, "did you mean max_connections?"},
	{`max-per-peer = 1`, "unknown key", "did you mean max_per_peer?"},
	{`colour = 1`, `unknown key "colour"`, "the keys are max_connections, "},
	{`"\u001b[2J" = 1`, `unknown key "\x1b[2J"`, "the keys are"},
	{`pinned = true`, "pinned is a key of one peer", `[peers."name"]`},
	{"dns_ttl = 0\nDNS_TTL = 0", "dns_ttl is already set on line 3", "keep one"},
	{`eviction = "LRU"`, `eviction is "LRU"`, `"tiered" or "balanced"`},
	{`eviction = tiered`, "invalid TOML", "in quotes"},
	{`eviction = 1`, "eviction is 1", `"tiered"`},
	{`eviction = “tiered”`, "invalid TOML", "holds U+201C"},
	{"max_waiters\u00A0= 1", "invalid TOML", "holds U+00A0"},
	{`max_waiters: 1`, `invalid TOML in "max_waiters: 1"`, "key = value"},
	{"max_waiters =\u00A01", "(unexpected character", "holds U+00A0"},
	{"```toml", "invalid TOML", "key = value"},
	{`; note`, "invalid TOML", "key = value"},
	{"# caf\xe9", "invalid TOML", "not UTF-8"},
	{"dns_ttl = 0\rfair_wait = 0", "invalid TOML", "holds U+000D"},
	{`[pool]`, `unknown table "pool"`, "no header"},
	{`[[peers]]`, "lists of tables", `[peers."name"]`},
	{`peers = ["a:1"]`, "peers must be made of tables", `[peers."name"]`},
	{"[peers]\na = 'a:1'", `peers."a" must be a table`, "addrs"},
	{"[peers]\nmax_waiters = 1", "key of the whole pool", "move it above"},
	{`[peers.db.example.com]`, "dots", `[peers."db.example.com"]`},
	{`peers.db.example.min = 1`, "dots", `[peers."db.example"]`},
	{`[peers.db:5432]`, "invalid TOML", `[peers."name"]`},
	{`[peers.""]`, "peers", "name is empty"},
	{"[peers.a]\n[peers.'a']", `peers."a" is already set on line 3`, "keep one"},
	{"[peers.a]\nmax_waiters = 1", "max_waiters is a key of the whole pool", "move it above"},
	{"[peers.a]\naddr = ['a:1']", `peers."a": unknown key "addr"`, "did you mean addrs?"},
	{"[peers.a]\ncontact = 'a:1'", "only from code", "use addrs"},
	{"[peers.a]\naddrs = 'a:1'", `addrs is "a:1"`, "a list"},
	{"[peers.a]\naddrs = [80]", "addrs holds 80", "in quotes"},
	{"[peers.a]\naddrs = ['a']", `peers."a": addrs: address "a"`, "port is missing"},
	{"[peers.a]\nmin = 3\nmax = 2", `peers."a": min is 3`, "max, which is 2"},
	{"[peers.a]\npinned = 'yes'", `pinned is "yes"`, "true or false"},
	{"[peers.a]\npinned = True", "invalid TOML", "lower case"},
	{`reserve = 5`, "reserve is a key of one class", `[classes."name"]`},
	{`max = 5`, "max is a key of one peer or one class", `[classes."name"]`},
	{`[class.sql]`, `unknown table "class.sql"`, `[classes."name"]`},
	{`[[classes]]`, "lists of tables", `[classes."name"]`},
	{`classes = ["sql"]`, "classes must be made of tables", `[classes."name"]`},
	{"[classes]\nsql = 90", `classes."sql" must be a table`, "match"},
	{"[classes]\nreserve = 9", "key of one class", "move it under"},
	{`[classes.pg.eu]`, "a class has no tables", `[classes."pg.eu"]`},
	{`[classes.""]`, "classes", "name is empty"},
	{"[classes.sql]\n[classes.'sql']", `classes."sql" is already set on line 3`, "keep one"},
	{"[classes.sql]\nreserved = 1", `classes."sql": unknown key "reserved"`, "did you mean reserve?"},
	{"[classes.sql]\nmax_waiters = 1", "key of the whole pool", "move it above"},
	{"[classes.sql]\npinned = true", "key of one peer", `[peers."name"]`},
	{"[classes.sql]\nmax = -1", "max is -1", "from 0 to"},
	{"[classes.sql]\nmin_interval = 200", "min_interval is 200, which has no unit", `"200ms"`},
	{"[classes.sql]\nmin_interval = 200ms", "invalid TOML", "min_interval must be a number and a unit"},
	{"[classes.pg]\nmatch = 'pg/*'", `match is "pg/*"`, "a list of patterns"},
	{"[classes.pg]\nmatch = [pg/*]", "invalid TOML", "a list of patterns in quotes"},
	{"[classes.pg]\nmatch = ['']", "empty pattern", `"*"`},
	{"[classes.sql]\nreserve = 9\nmax = 8", `classes."sql": reserve is 9`, "max, which is 8"},
	{"[classes.sql]\nreserve = 201", "reserve is 201, but max_connections is 200", "raise the cap"},
	{"[classes.http]\nreserve = 150\n[classes.sql]\nreserve = 51", `classes."sql": reserve is 51 and other classes reserve 150`, "max_connections is 200"},
	{"[classes.a]\nmatch = ['x*']\n[classes.b]\nmatch = ['y', 'x*']", `classes."b": match holds "x*"`, `class "a"`},
	{"[classes.postgres]", `classes."postgres": match is missing`, "match = ["},
	{"classes.HTTP.max = 5", "match is missing", "need none: default, inbound, http,"},
	{"[classes.a]\nmatch = ['db*']\nmax = 2\n[peers.db1]\nmin = 3", `peers."db1": min is 3`, `class "a", which is 2`},
	{"[classes.a]\nmatch = ['db*']\nmax_per_peer = 2\n[peers.db1]\nmin = 3", `max_per_peer of its class "a" is 2`, "a max of its own"},
	{"max_inbound = 5\n[classes.inbound]\nreserve = 6", "reserve is 6", "max_inbound, which is 5"},
	{"[classes.inbound]\nidle_timeout = '1m'", "idle_timeout does not apply to a server's clients", "only max and reserve"},
}

func TestConfigMistakeNamesFileLineCauseAndFix(t *testing.T) {
	for _, mistake := range configMistakes {
		for _, newline := range []string{"\n", "\r\n"} {
			text := "\uFEFF# a comment\n\n" + mistake.text + "\n"
			path := configWrite(t, strings.ReplaceAll(text, "\n", newline))
			_, err := LoadConfig(path)
			configWantError(t, err, fmt.Sprintf("%s:%d: ", path, strings.Count(text, "\n")), mistake.cause, mistake.fix)
		}
	}
}

func TestUTF16ConfigIsNamedAsSuch(t *testing.T) {
	wide := strings.Join(strings.Split(configSample, ""), "\x00")
	for _, text := range []string{"\xff\xfe" + wide + "\x00", "\xfe\xff\x00" + wide, wide + "\x00"} {
		_, err := LoadConfig(configWrite(t, text))
		configWantError(t, err, "berth.toml", "UTF-16", "save it as UTF-8")
	}
}

func TestMissingConfigMatchesErrNotExist(t *testing.T) {
	_, err := LoadConfig(filepath.Join(t.TempDir(), "absent.toml"))
	configWantError(t, err, "absent.toml")
	if !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("%v is not fs.ErrNotExist", err)
	}
}

func TestConfigIsRefusedJustPastTheSizeLimit(t *testing.T) {
	full := strings.Repeat("#", maxConfigFile)
	if _, err := LoadConfig(configWrite(t, full)); err != nil {
		t.Error(err)
	}
	for _, path := range []string{configWrite(t, full+"\n"), "/dev/zero"} {
		_, err := LoadConfig(path)
		configWantError(t, err, path, "16 MiB")
	}
}

func configWithPeers(n int) (text []byte) {
	for i := range n {
		text = fmt.Appendf(text, "[peers.\"shard-%d\"]\naddrs = [\"shard-%d.example:6379\"]\nmax = 4\n", i, i)
	}
	return text
}

func BenchmarkLoadConfig(b *testing.B) {
	for _, n := range []int{10_000, 100_000} {
		b.Run(fmt.Sprint("peers=", n), func(b *testing.B) {
			text := configWithPeers(n)
			for b.Loop() {
				if cfg, err := parseConfig("f", text); len(cfg.Peers) != n {
					b.Fatalf("%d peers, error %v", len(cfg.Peers), err)
				}
			}
		})
	}
}

// configWantTidy fails unless err is one short line that is safe on a terminal.
func configWantTidy(t *testing.T, err error) {
	t.Helper()
	if text := err.Error(); len(text) > 1500 || strings.ContainsFunc(text, func(r rune) bool { return !strconv.IsPrint(r) }) {
		t.Errorf("untidy error of %d bytes: %.2000q", len(text), text)
	}
}

func TestConfigErrorDoesNotRepeatHugeInput(t *testing.T) {
	huge := strings.Repeat("9", 100_000)
	for _, form := range []string{"%s = 1", "[%s]", "[peers.%s]", "[peers.a.%s]", "dns_ttl = %s", "max_waiters = %s", "eviction = '%s'", "peers.a.addrs = ['%s']", "[classes.%s]", "classes.a.match = ['%s']", "%s"} {
		if _, err := parseConfig("f", fmt.Appendf(nil, form, huge)); err == nil {
			t.Errorf("%s loaded", form)
		} else {
			configWantTidy(t, err)
		}
	}
}
