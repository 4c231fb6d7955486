package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
)

func runCrawl(ctx context.Context, stdin string, args ...string) (code int, output string) {
	var out strings.Builder
	code = run(ctx, args, strings.NewReader(stdin), &out, &out)
	return code, out.String()
}

func TestItsOwnSitesFitUnderTheCap(t *testing.T) {
	code, out := runCrawl(t.Context(), "", "-cap", "3")
	summary := regexp.MustCompile(`fetched 60 of 60; connections: peak 3 of 3, \d+ dialled, [1-9]\d* evicted\n$`)
	if code != 0 || strings.Count("\n"+out, "\n200 ") != 60 || !summary.MatchString(out) {
		t.Errorf("exit code %d:\n%s", code, out)
	}
}

func TestADelayPacesEachHostOfAFullPool(t *testing.T) {
	began := time.Now()
	code, out := runCrawl(t.Context(), "", "-cap", "3", "-delay", "300ms")
	if took := time.Since(began); code != 0 || !strings.Contains(out, "fetched 60 of 60") || took < (pagesPerSite-1)*300*time.Millisecond {
		t.Errorf("exit code %d after %v:\n%s", code, took, out)
	}
	if got := startOrder([]string{"http://a/1", "http://a/2", "http://b/1", "http://b/2"}, true); !slices.Equal(got, []int{0, 2, 1, 3}) {
		t.Errorf("the URLs start in the order %v", got)
	}
}

func TestAListIsReportedInOrder(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		switch req.URL.Path {
		case "/moved":
			http.Redirect(w, req, "/", http.StatusFound)
		case "/missing":
			w.WriteHeader(http.StatusNotFound)
		case "/cut":
			w.Header().Set("Content-Length", "9")
			fallthrough
		default:
			io.WriteString(w, "hello")
		}
	}))
	defer server.Close()
	at := strings.NewReplacer("HOST", server.Listener.Addr().String()).Replace
	path := filepath.Join(t.TempDir(), "urls.txt")
	list := at("http://HOST/moved\nhttp://HOST/cut\nhttp://me:secret@HOST/missing\n")
	if err := os.WriteFile(path, []byte(list), 0o600); err != nil {
		t.Fatal(err)
	}
	want := at(`200          5  http://HOST/moved
ERR          -  http://HOST/cut  unexpected EOF
404          0  http://me:xxxxx@HOST/missing
fetched 2 of 3; connections: peak 1 of 1,`)
	for _, source := range []string{path, "-"} {
		if code, out := runCrawl(t.Context(), list, "-cap", "1", source); code != 1 || !strings.HasPrefix(out, want) {
			t.Errorf("from %s, exit code %d:\n%s", source, code, out)
		}
	}
}

func TestASilentServerEndsAtTheTimeoutOrAnInterrupt(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) {
		if req.URL.Path == "/interrupt" {
			interrupt()
		}
		<-req.Context().Done()
	}))
	defer server.Close()
	if code, out := runCrawl(ctx, server.URL, "-timeout", "20ms", "-"); code != 1 || !strings.HasPrefix(out, "ERR") {
		t.Errorf("exit code %d:\n%s", code, out)
	}
	code, out := runCrawl(ctx, strings.Repeat(server.URL+"/interrupt\n", 5), "-workers", "1", "-")
	if code != 1 || strings.Count(out, "ERR") != 1 || !strings.Contains(out, "fetched 0 of 5") {
		t.Errorf("exit code %d:\n%s", code, out)
	}
}

func TestBadArguments(t *testing.T) {
	for args, want := range map[string]string{
		"-cap 0":      "-cap must be 1 or more",
		"-workers 0":  "-workers must be from 1",
		"-timeout 0s": "-timeout must be more than 0",
		"list -cap 2": "give the flags first",
		"absent.txt":  "absent.txt: no such file",
		"-":           "standard input: no URLs",
	} {
		if code, out := runCrawl(t.Context(), "# nothing\n", strings.Fields(args)...); code != 2 || !strings.Contains(out, want) {
			t.Errorf("%s: exit code %d: %s", args, code, out)
		}
	}
}

func TestListsAsPeopleSaveThem(t *testing.T) {
	want := []string{"http://a.test/#top", "HTTPS://b.test:8443/?to=x,http://c.test"}
	for _, layout := range []string{
		"%s\n%s\n", "%s\n%s", "\uFEFF%s\r\n%s\r\n", "%s\r%s\r", "\uFEFF%s\n\uFEFF%s\n",
		"\n\n  %s \t\n \n\u00a0%s\u200b\n\n",
		"\uFEFF# sites\n%s # the first\n  #http://off.test\n%s\t#caf\xe9\n",
	} {
		got, err := readList("list", strings.NewReader(fmt.Sprintf(layout, want[0], want[1])))
		if err != nil || !slices.Equal(got, want) {
			t.Errorf("%q: got %q, %v", layout, got, err)
		}
	}
}

func TestAWrongLineIsNamedWithItsCause(t *testing.T) {
	for line, want := range map[string]string{
		"a.test/page":             "does not start with http://",
		"localhost:8080":          "does not start with http://",
		"htp://a.test":            "does not start with http://",
		"http:///page":            "and a host",
		"http://a.test/my page":   "a space inside",
		"http://a.test:80a":       `invalid port ":80a"`,
		"http://a.test:70000":     "not from 1 to 65535",
		"http://a.test/100%":      "invalid URL escape",
		"http://a.test/\x1b[2J":   "invalid control character",
		"\xff\xfeh\x00t\x00t\x00": "not UTF-8",

		"http://a.test/" + strings.Repeat("x", maxURLBytes): "longer than 16384 bytes",
	} {
		_, err := readList("list", strings.NewReader("# sites\r\nhttp://good.test\r\n"+line))
		if got := fmt.Sprint(err); !strings.HasPrefix(got, "list:3: ") || !strings.Contains(got, want) || got != printable(got) {
			t.Errorf("%.40q: got %q, want %s", line, got, want)
		}
	}
}

type endless struct{}

func (endless) Read(p []byte) (int, error) { return len(p), nil }

func TestAnEndlessListIsRefused(t *testing.T) {
	if _, err := readList("list", endless{}); !strings.Contains(fmt.Sprint(err), "larger than 64 MiB") {
		t.Error(err)
	}
}

func TestControlCharactersAreQuoted(t *testing.T) {
	if got := printable("a\x1b[2J\u202e"); got != `"a\x1b[2J\u202e"` {
		t.Errorf("got %s", got)
	}
}

func TestAnInterruptEndsTheWaitForTheList(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	stdin, typist := io.Pipe()
	defer typist.Close()
	go func() {
		io.WriteString(typist, "# more to come\n")
		interrupt()
	}()
	var out strings.Builder
	if code := run(ctx, []string{"-"}, stdin, &out, &out); code != 2 || !strings.Contains(out.String(), "interrupted") {
		t.Errorf("exit code %d: %s", code, &out)
	}
}

func TestAWrongLineDoesNotShowItsPassword(t *testing.T) {
	for _, line := range []string{
		"http://me:secret@a.test:99999/", "ftp://me:secret@a.test", "me:secret@a.test/page",
		"http://me:secret/1@a.test", "http://me:secret#1@a.test", "http://me:a@secret secret@a.test",
	} {
		_, err := readList("list", strings.NewReader(line))
		if err == nil || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: %v", line, err)
		}
	}
}
