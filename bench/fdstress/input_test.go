package main

import (
	"slices"
	"strings"
	"testing"
)

func wantError(t *testing.T, input string, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("%.60q: got error %v, want one that says %q", input, err, part)
		}
	}
}

func TestTargetListsAsPeopleSaveThem(t *testing.T) {
	want := []string{"127.0.0.1:80", "[::1]:443", "localhost:22"}
	for _, text := range []string{
		"127.0.0.1:80\n[::1]:443\nlocalhost:22\n",
		"\uFEFF127.0.0.1:80\r\n[::1]:443\r\nlocalhost:22",
		"127.0.0.1:80\r[::1]:443\rlocalhost:22\r",
		"\u200B127.0.0.1:80\n[::1]:443\u200B\nlocalhost:22\n",
		"# ours\n\n  127.0.0.1:80\t# web\n\u00a0[::1]:443 \n \n\uFEFFlocalhost:22\n127.0.0.1:80\n",
	} {
		if got, err := parseTargets("list", text); err != nil || !slices.Equal(got, want) {
			t.Errorf("%q: got %q, %v", text, got, err)
		}
	}
}

func TestAWrongTargetIsNamedWithItsCause(t *testing.T) {
	for line, cause := range map[string]string{
		"localhost":             "missing port",
		"/run/db.sock":          "missing port",
		":80":                   "host is missing",
		"::1:80":                "too many colons",
		"localhost:80,[::1]:80": "too many colons",
		"http://localhost":      "not a number",
		"localhost:0":           "from 1 to 65535",
		"localhost:65536":       "from 1 to 65535",
		"\xff\xfel\x00o\x00":    "not UTF-8",
	} {
		_, err := parseTargets("list", "# first\r\n127.0.0.1:80\r\n"+line+"\r\n")
		wantError(t, line, err, "list:3: ", cause)
	}
}

func TestUnusableTargetListsAreRefused(t *testing.T) {
	for text, cause := range map[string]string{
		"":                                     "no targets",
		"# none\n":                             "no targets",
		strings.Repeat("\n", maxTargetsFile+1): "over the limit",
	} {
		_, err := parseTargets("list", text)
		wantError(t, text, err, "list: ", cause)
	}
}

func TestBadFlagsNameTheFlagAndTheFix(t *testing.T) {
	for args, parts := range map[string][]string{
		"-peers 0":            {"-peers", "from 1 to 1000000"},
		"-peers 5,000":        {"-peers", "digits only"},
		"-callers 100001":     {"-callers", "from 1 to 100000"},
		"-nofile 3":           {"-nofile", "from 32"},
		"-duration 10":        {"-duration", "a unit"},
		"-duration -1s":       {"-duration", "at least"},
		"-dial 3s":            {"-dial", "from 0 to 2s"},
		"-dial 5ms -chaos":    {"-dial does not apply"},
		"-seed -1":            {"-seed", "from 0"},
		"-targets=":           {"-targets", "file's name"},
		"-peer 5":             {"-peer", "-h lists"},
		"hosts.txt":           {`"hosts.txt"`, "-targets"},
		"-targets x -chaos":   {"-chaos", "drop -targets"},
		"-inspect 6060":       {"-inspect", "a host and a port"},
		"-inspect :0 -chaos":  {"drop -inspect"},
		"-targets x -peers 5": {"-peers and -targets"},
	} {
		_, err := parseFlags(strings.Fields(args))
		wantError(t, args, err, parts...)
	}
}
