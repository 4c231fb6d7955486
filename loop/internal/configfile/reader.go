// Package configfile reads a TOML file into the settings that a Schema names. It
// is the only user of the unstable API of go-toml.
package configfile

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2/unstable"

	"github.com/berth/berth/loop/internal/redact"
)

// A Schema says which keys a file may hold, and where their values go.
type Schema struct {
	// Top stores the keys above the first table.
	Top      []Field
	Sections []Section
	// Check runs once the whole file is stored, and returns a [Conflict] or nil.
	Check func() error
}

// A Place names a top-level key, a key in a table, or with no Key the table itself.
type Place struct{ Section, Table, Key string }

// table spells the place's table as a file would.
func (p Place) table() string { return p.Section + "." + redact.Quote(p.Table) }

// A Conflict is an error in a table's setting that shows only beside other settings.
type Conflict struct {
	Place
	Err error
}

func (c *Conflict) Error() string { return c.table() + ": " + c.Err.Error() }

// Parse stores text's settings through schema. An error names path and the line.
func Parse(path string, text []byte, schema Schema) error {
	r := &reader{text: bytes.TrimPrefix(text, []byte("\uFEFF")), schema: schema, defined: map[Place]int{}, mentioned: map[Place]int{}}
	err := r.read()
	if err == nil {
		err = r.check()
	}
	if err != nil {
		return fmt.Errorf("%s:%d: %w", path, r.lineAt(r.at), err)
	}
	return nil
}

// reader walks the TOML parser's output. The library's decoder would
// not do: it keeps no line for a value that turns out to be out of range, and
// takes quadratic time over many tables.
type reader struct {
	text   []byte
	schema Schema
	// table is the path of the latest [table] header.
	table []string
	// at is the offset of the key being read, or of a syntax error.
	at int
	// defined holds the offset of each key and table met so far.
	defined map[Place]int
	// mentioned holds where each table was first named, which a dotted key does too.
	mentioned map[Place]int
}

func (r *reader) lineAt(offset int) int { return 1 + bytes.Count(r.text[:offset], []byte("\n")) }

func (r *reader) read() error {
	if bytes.IndexByte(r.text, 0) >= 0 {
		return errors.New("the file holds NUL bytes, as UTF-16 does; save it as UTF-8")
	}
	var parser unstable.Parser
	parser.Reset(r.text)
	for parser.NextExpression() {
		if err := r.readExpression(parser.Expression()); err != nil {
			return err
		}
	}
	if syntax, ok := errors.AsType[*unstable.ParserError](parser.Error()); ok {
		r.at = int(parser.Range(syntax.Highlight).Offset)
		return r.schema.explainSyntax(syntax.Message, lineAround(r.text, r.at))
	}
	return parser.Error()
}

func (r *reader) check() error {
	err := r.schema.Check()
	if conflict, ok := errors.AsType[*Conflict](err); ok {
		r.at = cmp.Or(r.defined[conflict.Place], r.mentioned[Place{conflict.Section, conflict.Table, ""}])
	}
	return err
}

func (r *reader) readExpression(node *unstable.Node) error {
	if node.Kind == unstable.KeyValue {
		return r.readKeyValue(r.table, node)
	}
	r.table = r.extendPath(nil, node)
	if node.Kind == unstable.ArrayTable {
		return fmt.Errorf("there are no [[lists of tables]] here; write %s", r.schema.headers())
	}
	return r.openTable(r.table)
}

// extendPath appends node's dotted key to path, and moves r.at to it.
func (r *reader) extendPath(path []string, node *unstable.Node) []string {
	path = slices.Clone(path)
	for parts := node.Key(); parts.Next(); {
		r.at = int(parts.Node().Raw.Offset)
		path = append(path, string(parts.Node().Data))
	}
	return path
}

func (r *reader) readKeyValue(table []string, node *unstable.Node) error {
	path, value := r.extendPath(table, node), node.Value()
	section := r.schema.section(path[0])
	switch {
	case section == nil:
		return r.setField(Place{Key: strings.Join(path, ".")}, r.schema.Top, value)
	case len(path) == 3:
		return r.setTableField(section, Place{section.name, path[1], path[2]}, value)
	case len(path) > 3:
		return section.dottedName(path[1 : len(path)-1])
	case value.Kind != unstable.InlineTable:
		return r.schema.notATable(section, path)
	}
	if err := r.openTable(path); err != nil {
		return err
	}
	for entries := value.Children(); entries.Next(); {
		if err := r.readKeyValue(path, entries.Node()); err != nil {
			return err
		}
	}
	return nil
}

func (s Schema) section(name string) *Section {
	for i := range s.Sections {
		if strings.EqualFold(s.Sections[i].name, name) {
			return &s.Sections[i]
		}
	}
	return nil
}

func (r *reader) openTable(path []string) error {
	section := r.schema.section(path[0])
	switch {
	case section == nil:
		return fmt.Errorf("unknown table %s; keys go at the top of the file with no header, or under %s",
			redact.Quote(strings.Join(path, ".")), r.schema.headers())
	case len(path) == 1:
		return r.define(Place{Key: section.name}, section.name)
	case len(path) > 2:
		return section.dottedName(path[1:])
	}
	if err := r.addTable(section, path[1]); err != nil {
		return err
	}
	place := Place{section.name, path[1], ""}
	return r.define(place, place.table())
}

func (r *reader) addTable(section *Section, name string) error {
	place := Place{section.name, name, ""}
	if _, added := r.mentioned[place]; added {
		return nil
	}
	r.mentioned[place] = r.at
	if err := section.add(name); err != nil {
		return fmt.Errorf("%s: %w", section.name, err)
	}
	return nil
}

func (r *reader) setTableField(section *Section, place Place, value *unstable.Node) error {
	if err := r.addTable(section, place.Table); err != nil {
		return err
	}
	if err := section.edit(place.Table, func(fields []Field) error { return r.setField(place, fields, value) }); err != nil {
		return fmt.Errorf("%s: %w", place.table(), err)
	}
	return nil
}

func (r *reader) setField(place Place, fields []Field, value *unstable.Node) error {
	field, known := findField(fields, place.Key)
	if !known {
		return r.schema.unknownKey(place, fields)
	}
	place.Key = field.key
	if err := r.define(place, field.key); err != nil {
		return err
	}
	return field.set(value)
}

func (r *reader) define(place Place, name string) error {
	if first, again := r.defined[place]; again {
		return fmt.Errorf("%s is already set on line %d; keep one of the two", name, r.lineAt(first))
	}
	r.defined[place] = r.at
	return nil
}
