// These tests keep the README and the pages of this folder true to the code. They read
// the examples as text, so they cover nested modules too, whose own tests compile them.
package docs_test

import (
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/berth/berth/loop"
)

var (
	repository = os.DirFS("..")

	isPage    = regexp.MustCompile(`^(README|docs/\w+)\.md$`)
	isExample = regexp.MustCompile(`(^|/)example\w*_test\.go$|/examples?/.*\.(go|toml)$`)
	isSource  = regexp.MustCompile(`\.(go|toml|html|js)$`)

	fence       = regexp.MustCompile("(?ms)^```(\\w*)\n(.*?)^```$")
	callOnALoop = regexp.MustCompile("`([\\w.]+\\(l[,)][^`]*)`")
	link        = regexp.MustCompile(`\]\(([^)]+)\)|<img src="([^"]+)"`)
	heading     = regexp.MustCompile(`(?m)^#+ (.*)$`)
	notInAnchor = regexp.MustCompile(`[^\w -]`)
	pageName    = regexp.MustCompile(`docs/\w+\.md(#[\w-]+)?`)
	configKey   = regexp.MustCompile(`(?m)^(?:# )?(\w+) = `)
)

// files returns the text of each file whose path from the root matches.
func files(t *testing.T, paths *regexp.Regexp) map[string]string {
	t.Helper()
	texts := map[string]string{}
	err := fs.WalkDir(repository, ".", func(name string, entry fs.DirEntry, err error) error {
		if name == ".git" && entry.IsDir() {
			return fs.SkipDir
		}
		if err == nil && !entry.IsDir() && paths.MatchString(name) {
			var text []byte
			text, err = fs.ReadFile(repository, name)
			texts[name] = string(text)
		}
		return err
	})
	if err != nil || len(texts) == 0 {
		t.Fatalf("%d files match %s: %v", len(texts), paths, err)
	}
	return texts
}

// blocks returns a page's fenced blocks in one language.
func blocks(page, language string) (found []string) {
	for _, block := range fence.FindAllStringSubmatch(page, -1) {
		if block[1] == language {
			found = append(found, block[2])
		}
	}
	return found
}

// plainLines drops the indentation and alignment that gofmt gives a line by its surroundings.
func plainLines(code string) (lines []string) {
	for line := range strings.Lines(code) {
		lines = append(lines, strings.Join(strings.Fields(line), " "))
	}
	return lines
}

// linesFound returns how many of snippet's first lines stand together in one of the examples.
func linesFound(snippet []string, examples map[string]string) (most int, where string) {
	for name, text := range examples {
		lines := plainLines(text)
		for start := range lines {
			n := 0
			for n < len(snippet) && start+n < len(lines) && lines[start+n] == snippet[n] {
				n++
			}
			if n > most {
				most, where = n, name
			}
		}
	}
	return most, where
}

func TestEverySnippetIsPartOfAnExample(t *testing.T) {
	examples := files(t, isExample)
	for name, page := range files(t, isPage) {
		snippets := blocks(page, "go")
		if name == "docs/guide.md" { // it shows its program's config file too
			snippets = append(snippets, blocks(page, "toml")...)
		}
		for _, snippet := range snippets {
			lines := plainLines(snippet)
			if n, nearest := linesFound(lines, examples); n < len(lines) {
				t.Errorf("%s: no example has this snippet. The nearest, %q, differs at %q:\n%s", name, nearest, lines[n], snippet)
			}
		}
	}
}

// A call such as `httppool.NewClient(l)` in a table or a sentence is a snippet too.
func TestEveryCallOnALoopIsInAnExample(t *testing.T) {
	var examples strings.Builder
	for _, text := range files(t, isExample) {
		examples.WriteString(text)
	}
	for name, page := range files(t, isPage) {
		for _, call := range callOnALoop.FindAllStringSubmatch(page, -1) {
			if !strings.Contains(examples.String(), call[1]) {
				t.Errorf("%s: no example has %s", name, call[0])
			}
		}
	}
}

func TestEveryConfigSnippetLoads(t *testing.T) {
	file := filepath.Join(t.TempDir(), "snippet.toml")
	for name, page := range files(t, isPage) {
		for _, snippet := range blocks(page, "toml") {
			if err := os.WriteFile(file, []byte(snippet), 0o600); err != nil {
				t.Fatal(err)
			}
			if _, err := loop.LoadConfig(file); err != nil {
				t.Errorf("%s: %v:\n%s", name, err, snippet)
			}
		}
	}
}

func TestEveryConfigKeyIsExplained(t *testing.T) {
	page := files(t, isPage)["docs/configuration.md"]
	for _, config := range files(t, regexp.MustCompile(`^config\.toml$`)) {
		for _, key := range configKey.FindAllStringSubmatch(config, -1) {
			if !strings.Contains(page, "`"+key[1]+"`") {
				t.Errorf("docs/configuration.md does not mention %s", key[1])
			}
		}
	}
}

// anchors returns the names that GitHub gives a page's headings.
func anchors(page string) (names []string) {
	for _, h := range heading.FindAllStringSubmatch(fence.ReplaceAllString(page, ""), -1) {
		names = append(names, strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-"))
	}
	return names
}

func TestEveryLinkLeadsSomewhere(t *testing.T) {
	pages := files(t, isPage)
	check := func(from, target string) {
		file, anchor, hasAnchor := strings.Cut(target, "#")
		if _, err := fs.Stat(repository, file); err != nil {
			t.Errorf("%s refers to %s, which does not exist", from, file)
		} else if hasAnchor && !slices.Contains(anchors(pages[file]), anchor) {
			t.Errorf("%s refers to %s, which has no such heading", from, target)
		}
	}
	for name, page := range pages {
		for _, match := range link.FindAllStringSubmatch(fence.ReplaceAllString(page, ""), -1) {
			switch target := match[1] + match[2]; {
			case strings.HasPrefix(target, "#"):
				check(name, name+target)
			case !strings.Contains(target, "://"):
				check(name, path.Join(path.Dir(name), target))
			}
		}
	}
	for name, source := range files(t, isSource) {
		for _, target := range pageName.FindAllString(source, -1) {
			check(name, target)
		}
	}
}
