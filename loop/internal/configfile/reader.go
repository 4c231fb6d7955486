// Package configfile reads a TOML file into the settings that a Schema names. It
// is the only user of the unstable API of go-toml.
package configfile

import (
	"bytes"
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
	Top []Field
	// PeerKeys lists the keys of a peer's table, for error messages.
	PeerKeys []Field
	// AddPeer is called for each mention of a peer, and may refuse its name.
	AddPeer func(name string) error
	// EditPeer calls edit with the fields of a peer that has been added.
	EditPeer func(name string, edit func([]Field) error) error
}

// Parse stores text's settings through schema. An error names path and the line.
func Parse(path string, text []byte, schema Schema) error {
	r := &reader{text: bytes.TrimPrefix(text, []byte("\uFEFF")), schema: schema, defined: map[keyPlace]int{}}
	if err := r.read(); err != nil {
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
	defined map[keyPlace]int
}

// A keyPlace names a top-level key, a peer's key, or with no key a peer's table.
type keyPlace struct{ peer, key string }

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

func (r *reader) readExpression(node *unstable.Node) error {
	if node.Kind == unstable.KeyValue {
		return r.readKeyValue(r.table, node)
	}
	r.table = r.extendPath(nil, node)
	if node.Kind == unstable.ArrayTable {
		return errors.New(`there are no [[lists of tables]] here; give each peer a table [peers."name"]`)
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
	inPeers := strings.EqualFold(path[0], "peers")
	switch {
	case !inPeers:
		return r.setField(keyPlace{key: strings.Join(path, ".")}, r.schema.Top, value)
	case len(path) == 3:
		return r.setPeerField(path[1], path[2], value)
	case len(path) > 3:
		return dottedPeerName(path[1 : len(path)-1])
	case value.Kind != unstable.InlineTable:
		return r.schema.notAPeerTable(path)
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

func (r *reader) openTable(path []string) error {
	switch {
	case !strings.EqualFold(path[0], "peers"):
		return fmt.Errorf(`unknown table %s; keys go at the top of the file with no header, or under [peers."name"]`,
			redact.Quote(strings.Join(path, ".")))
	case len(path) == 1:
		return r.define(keyPlace{key: "peers"}, "peers")
	case len(path) > 2:
		return dottedPeerName(path[1:])
	}
	name := path[1]
	if err := r.addPeer(name); err != nil {
		return err
	}
	return r.define(keyPlace{peer: name}, "peers."+redact.Quote(name))
}

func (r *reader) addPeer(name string) error {
	if err := r.schema.AddPeer(name); err != nil {
		return fmt.Errorf("peers: %w", err)
	}
	return nil
}

func (r *reader) setPeerField(name, key string, value *unstable.Node) error {
	if err := r.addPeer(name); err != nil {
		return err
	}
	err := r.schema.EditPeer(name, func(fields []Field) error { return r.setField(keyPlace{name, key}, fields, value) })
	if err != nil {
		return fmt.Errorf("peers.%s: %w", redact.Quote(name), err)
	}
	return nil
}

func (r *reader) setField(place keyPlace, fields []Field, value *unstable.Node) error {
	field, known := findField(fields, place.key)
	if !known {
		return r.schema.unknownKey(place, fields)
	}
	if err := r.define(keyPlace{place.peer, field.key}, field.key); err != nil {
		return err
	}
	return field.set(value)
}

func (r *reader) define(place keyPlace, name string) error {
	if first, again := r.defined[place]; again {
		return fmt.Errorf("%s is already set on line %d; keep one of the two", name, r.lineAt(first))
	}
	r.defined[place] = r.at
	return nil
}
