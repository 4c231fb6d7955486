package loop

import (
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/pelletier/go-toml/v2"
)

// FuzzLoadConfig checks that a file gives either a tidy error with a line, or a
// valid Config that agrees with the TOML library's own decoder.
func FuzzLoadConfig(f *testing.F) {
	f.Add(configSample)
	f.Add("\uFEFFPEERS = {a = {MIN = 0b1, addrs = ['@a']}, b.paused = true}\r\n")
	for _, mistake := range configMistakes {
		f.Add(mistake.text)
	}
	located := regexp.MustCompile(`^f:[1-9]\d*: `)
	f.Fuzz(func(t *testing.T, text string) {
		cfg, err := parseConfig("f", []byte(text))
		if err != nil {
			if configWantTidy(t, err); !located.MatchString(err.Error()) {
				t.Errorf("no line in %q", err)
			}
			return
		}
		if err := cfg.validate(); err != nil {
			t.Fatalf("loaded an invalid Config: %v", err)
		}
		var document map[string]any
		if toml.Unmarshal([]byte(strings.TrimPrefix(text, "\uFEFF")), &document) == nil {
			configWantDecoded(t, reflect.ValueOf(cfg), document)
		}
	})
}

// configWantDecoded checks that a Config, or one of its tables, holds all that table does.
func configWantDecoded(t *testing.T, loaded reflect.Value, table map[string]any) {
	for key, want := range table {
		field := loaded.FieldByNameFunc(func(name string) bool { return strings.EqualFold(name, strings.ReplaceAll(key, "_", "")) })
		got := field.Interface()
		switch value := got.(type) {
		case map[string]PeerConfig, map[string]ClassConfig:
			for name, peer := range want.(map[string]any) {
				configWantDecoded(t, field.MapIndex(reflect.ValueOf(name)), peer.(map[string]any))
			}
			continue
		case string:
			want = strings.ToLower(want.(string))
		case int:
			got = int64(value)
		case time.Duration:
			text, _ := want.(string) // a bare number must be 0
			want, _ = time.ParseDuration(text)
		case []string:
			list := []any{}
			for _, addr := range value {
				list = append(list, addr)
			}
			got = list
		}
		if !reflect.DeepEqual(got, want) {
			t.Errorf("%s = %#v, want %#v", key, got, want)
		}
	}
}
