package configfile

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/berth/berth/loop/internal/redact"
)

// maxTypos is how many edits away a key may be and still be suggested.
const maxTypos = 3

func lineAround(text []byte, offset int) string {
	start := bytes.LastIndexByte(text[:offset], '\n') + 1
	line, _, _ := bytes.Cut(text[start:], []byte("\n"))
	return strings.Trim(string(line), " \t\r")
}

// explainSyntax gives the parser's message about a line, and the form of the
// value if the line sets a known key.
func (s Schema) explainSyntax(message, line string) error {
	if !utf8.ValidString(line) {
		message = "it is not UTF-8"
	} else if strings.ContainsFunc(message, unusual) {
		// The parser repeats one byte of the file as if it were a whole character.
		message = "unexpected character"
	}
	if i := strings.IndexFunc(line, unusual); i >= 0 && utf8.ValidString(line) {
		// It may be invisible, or look like ASCII.
		r, _ := utf8.DecodeRuneInString(line[i:])
		message += fmt.Sprintf("; the line holds %#U", r)
	}
	expected := `write key = value, or a header [peers."name"]`
	key, _, assigns := strings.Cut(line, "=")
	if field, known := findField(slices.Concat(s.Top, s.PeerKeys), strings.TrimSpace(key)); known && assigns {
		expected = field.key + " must be " + field.form
	}
	return fmt.Errorf("invalid TOML in %s (%s); %s", redact.Quote(line), message, expected)
}

func unusual(r rune) bool { return r != '\t' && (r < ' ' || r > '~') }

func (s Schema) unknownKey(place keyPlace, fields []Field) error {
	_, ofPool := findField(s.Top, place.key)
	_, ofPeer := findField(s.PeerKeys, place.key)
	switch {
	case ofPool:
		return fmt.Errorf("%s is a key of the whole pool; move it above the first [peers] table", strings.ToLower(place.key))
	case ofPeer:
		return fmt.Errorf(`%s is a key of one peer; move it under a [peers."name"] header`, strings.ToLower(place.key))
	case place.peer != "" && strings.EqualFold(place.key, "contact"):
		return errors.New("contact can be set only from code; in a file, use addrs")
	}
	var keys []string
	for _, f := range fields {
		keys = append(keys, f.key)
	}
	if near := nearestKey(place.key, keys); near != "" {
		return fmt.Errorf("unknown key %s; did you mean %s?", redact.Quote(place.key), near)
	}
	return fmt.Errorf("unknown key %s; the keys are %s", redact.Quote(place.key), strings.Join(keys, ", "))
}

// nearestKey returns the key that typed is most likely a slip for, if any.
func nearestKey(typed string, keys []string) string {
	if len(typed) > redact.MaxQuoted {
		return ""
	}
	typed = strings.ToLower(typed)
	nearest, fewest := "", min(maxTypos, len(typed)/2)+1
	for _, key := range keys {
		if edits := editDistance(typed, key); edits < fewest {
			nearest, fewest = key, edits
		}
	}
	return nearest
}

// editDistance counts the insertions, deletions and changes of a byte that turn a into b.
func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0]++
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}

func dottedPeerName(parts []string) error {
	return fmt.Errorf("a peer has no tables of its own; if the dots belong to its name, write [peers.%s]",
		redact.Quote(strings.Join(parts, ".")))
}

// notAPeerTable is for a plain value at the path peers or peers.name.
func (s Schema) notAPeerTable(path []string) error {
	if len(path) == 1 {
		return errors.New(`peers must be made of tables; give each peer a header [peers."name"]`)
	}
	if _, ofPool := findField(s.Top, path[1]); ofPool {
		return s.unknownKey(keyPlace{key: path[1]}, nil)
	}
	return fmt.Errorf(`peers.%s must be a table; write a header [peers."name"] and put keys such as addrs under it`, redact.Quote(path[1]))
}
