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
	expected := "write key = value, or a header " + s.headers()
	key, _, assigns := strings.Cut(line, "=")
	fields := s.Top
	for _, section := range s.Sections {
		fields = slices.Concat(fields, section.keys)
	}
	if field, known := findField(fields, strings.TrimSpace(key)); known && assigns {
		expected = field.key + " must be " + field.form
	}
	return fmt.Errorf("invalid TOML in %s (%s); %s", redact.Quote(line), message, expected)
}

func unusual(r rune) bool { return r != '\t' && (r < ' ' || r > '~') }

func (s *Section) header() string { return "[" + s.name + `."name"]` }

func (s Schema) headers() string {
	var headers []string
	for _, section := range s.Sections {
		headers = append(headers, section.header())
	}
	return strings.Join(headers, " or ")
}

// misplaced says where key belongs, or returns nil if it belongs nowhere.
func (s Schema) misplaced(key string) error {
	var owners, moves []string
	if _, ok := findField(s.Top, key); ok {
		owners, moves = append(owners, "the whole pool"), append(moves, "above the first table")
	}
	for _, section := range s.Sections {
		if _, ok := findField(section.keys, key); ok {
			owners, moves = append(owners, "one "+section.noun), append(moves, "under a "+section.header()+" header")
		}
	}
	if owners == nil {
		return nil
	}
	return fmt.Errorf("%s is a key of %s; move it %s", strings.ToLower(key), strings.Join(owners, " or "), strings.Join(moves, " or "))
}

func (s Schema) unknownKey(place Place, fields []Field) error {
	if err := s.misplaced(place.Key); err != nil {
		return err
	}
	if place.Section == "peers" && strings.EqualFold(place.Key, "contact") {
		return errors.New("contact can be set only from code; in a file, use addrs")
	}
	var keys []string
	for _, f := range fields {
		keys = append(keys, f.key)
	}
	if near := nearestKey(place.Key, keys); near != "" {
		return fmt.Errorf("unknown key %s; did you mean %s?", redact.Quote(place.Key), near)
	}
	return fmt.Errorf("unknown key %s; the keys are %s", redact.Quote(place.Key), strings.Join(keys, ", "))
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

func (s *Section) dottedName(parts []string) error {
	return fmt.Errorf("a %s has no tables of its own; if the dots belong to its name, write [%s.%s]",
		s.noun, s.name, redact.Quote(strings.Join(parts, ".")))
}

// notATable is for a plain value at a path such as peers or peers.name.
func (s Schema) notATable(section *Section, path []string) error {
	if len(path) == 1 {
		return fmt.Errorf("%s must be made of tables; give each %s a header %s", section.name, section.noun, section.header())
	}
	if err := s.misplaced(path[1]); err != nil {
		return err
	}
	return fmt.Errorf("%s.%s must be a table; write a header %s and put keys such as %s under it",
		section.name, redact.Quote(path[1]), section.header(), section.keys[0].key)
}
