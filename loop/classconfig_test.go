package loop

import (
	"fmt"
	"strings"
	"testing"
)

type classMap = map[string]ClassConfig

func TestClassesFromCodeAreRefusedWithTheKeyAndTheCause(t *testing.T) {
	crowd := classMap{}
	for i := range maxClasses + 1 {
		crowd[fmt.Sprint(i)] = ClassConfig{Match: []string{fmt.Sprint(i)}}
	}
	for want, classes := range map[string]classMap{
		`classes."sql": min_interval is -1ns; it must be from 0s`:       {"sql": {MinInterval: -1}},
		`classes."sql": reserve is 3; it must be from 0 to max`:         {"sql": {Reserve: 3, Max: 2}},
		`reserve is 101 and other classes reserve 100, but max_connect`: {"http": {Reserve: 100}, "sql": {Reserve: 101}},
		`classes."a\n": match is missing`:                               {"a\n": {Max: 1}},
		`classes."inbound": match does not apply`:                       {"inbound": {Match: []string{"*"}}},
		`match holds "pg://app:xxxxx@*"`:                                {"a": {Match: []string{"pg://app:secret@*"}}, "b": {Match: []string{"pg://app:secret@*"}}},
		`classes: the class name "\xff" is not UTF-8`:                   {"\xff": {}},
		"has 257 bytes; the limit is 256":                               {strings.Repeat("x", 257): {}},
		"there are 10001 classes; the limit is 10000":                   crowd,
	} {
		cfg := DefaultConfig()
		cfg.Classes = classes
		_, err := New(cfg)
		configWantError(t, err, want)
	}
}

func TestClassesAtTheirLimitsAreAccepted(t *testing.T) {
	cfg := DefaultConfig()
	cfg.Classes = classMap{
		"inbound": {Max: 100, Reserve: 100},
		"pg":      {Match: []string{"pg/*", "pg/*"}, Reserve: 100, Max: 500, MaxPerPeer: 2},
		"kafka":   {Match: []string{}, Max: 1},
	}
	cfg.Peers = map[string]PeerConfig{"pg/big": {Min: 5, Max: 5}, "pg/small": {Min: 2}, "other": {Min: 9}}
	if _, err := New(cfg); err != nil {
		t.Error(err)
	}
}
