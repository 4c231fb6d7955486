package integration

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestShardsExample(t *testing.T) {
	first, second := startRedis(t), startRedis(t)
	program := filepath.Join(t.TempDir(), "shards")
	if out, err := exec.Command("go", "build", "-C", "../../..", "-buildvcs=false", "-o", program, "./loop/examples/shards").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	for _, test := range []struct {
		name, password string
		addrs          []string
		fails          bool
		want           []string
	}{
		{name: "own servers", want: []string{"restarting", "read all 400 keys back"}},
		{name: "given servers", password: password, addrs: []string{first.Addr(), second.Addr()}, want: []string{"2 shards", "read all 400 keys back"}},
		{name: "wrong password", password: "wrong", addrs: []string{first.Addr()}, fails: true, want: []string{"WRONGPASS"}},
		{name: "no password", addrs: []string{first.Addr()}, fails: true, want: []string{"NOAUTH"}},
		{name: "no port", addrs: []string{"127.0.0.1"}, fails: true, want: []string{"port"}},
	} {
		t.Run(test.name, func(t *testing.T) {
			temp := t.TempDir()
			cmd := exec.CommandContext(t.Context(), program, append([]string{"-keys", "400", "-timeout", patience.String()}, test.addrs...)...)
			cmd.Env = append(os.Environ(), "REDISCLI_AUTH="+test.password, "TMPDIR="+temp)
			out, err := cmd.CombinedOutput()
			for _, want := range test.want {
				if (err != nil) != test.fails || !strings.Contains(string(out), want) {
					t.Fatalf("error %v; want %q in:\n%s", err, want, out)
				}
			}
			if left, _ := os.ReadDir(temp); len(left) > 0 {
				t.Errorf("left behind: %v", left)
			}
		})
	}

	var total int64
	l := startLoop(t, 2)
	for _, addr := range []string{first.Addr(), second.Addr()} {
		keys, err := redisOn(t, l, addr, 1).DBSize(t.Context()).Result()
		check(t, err)
		if total += keys; keys == 0 {
			t.Errorf("%s holds no key", addr)
		}
	}
	if total != 400 {
		t.Errorf("the given servers hold %d keys, want 400", total)
	}
}
