package loop

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2/unstable"
)

// maxConfigFile is room for well over 100,000 peer tables.
const maxConfigFile = 16 << 20

// LoadConfig reads a TOML file of up to 16 MiB over [DefaultConfig]. Keys are
// the fields of [Config] in snake_case, durations are strings such as "30s",
// and each [peers."name"] table is a [PeerConfig]. An unknown key or a bad
// value is an error that names the file, the line and the key.
func LoadConfig(path string) (Config, error) {
	file, err := os.Open(path)
	if err != nil {
		return Config{}, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxConfigFile+1))
	if err != nil {
		return Config{}, err
	}
	if len(text) > maxConfigFile {
		return Config{}, fmt.Errorf("%s: the file is over the limit of %d MiB; set further peers from code", path, maxConfigFile>>20)
	}
	return parseConfig(path, text)
}

// configReader walks the TOML parser's output. The library's decoder would
// not do: it keeps no line for a value that turns out to be out of range, and
// takes quadratic time over many tables.
type configReader struct {
	text   []byte
	cfg    Config
	fields []configField
	// table is the path of the latest [table] header.
	table []string
	// at is the offset of the key being read, or of a syntax error.
	at int
	// defined holds the offset of each key and table met so far.
	defined map[configPlace]int
}

// A configPlace names a top-level key, a peer's key, or with no key a peer's table.
type configPlace struct{ peer, key string }

func parseConfig(path string, text []byte) (Config, error) {
	r := &configReader{
		text:    bytes.TrimPrefix(text, []byte("\uFEFF")),
		cfg:     DefaultConfig(),
		defined: map[configPlace]int{},
	}
	r.fields = r.cfg.fields()
	if err := r.read(); err != nil {
		return Config{}, fmt.Errorf("%s:%d: %w", path, r.lineAt(r.at), err)
	}
	return r.cfg, nil
}

func (r *configReader) lineAt(offset int) int { return 1 + bytes.Count(r.text[:offset], []byte("\n")) }

func (r *configReader) read() error {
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
		return explainSyntax(syntax.Message, lineAround(r.text, r.at))
	}
	return parser.Error()
}

func (r *configReader) readExpression(node *unstable.Node) error {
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
func (r *configReader) extendPath(path []string, node *unstable.Node) []string {
	path = slices.Clone(path)
	for parts := node.Key(); parts.Next(); {
		r.at = int(parts.Node().Raw.Offset)
		path = append(path, string(parts.Node().Data))
	}
	return path
}

func (r *configReader) readKeyValue(table []string, node *unstable.Node) error {
	path, value := r.extendPath(table, node), node.Value()
	inPeers := strings.EqualFold(path[0], "peers")
	switch {
	case !inPeers:
		return r.setField(configPlace{key: strings.Join(path, ".")}, r.fields, value)
	case len(path) == 3:
		return r.setPeerField(path[1], path[2], value)
	case len(path) > 3:
		return dottedPeerName(path[1 : len(path)-1])
	case value.Kind != unstable.InlineTable:
		return notAPeerTable(path)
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

func (r *configReader) openTable(path []string) error {
	switch {
	case !strings.EqualFold(path[0], "peers"):
		return fmt.Errorf(`unknown table %s; keys go at the top of the file with no header, or under [peers."name"]`,
			quoteInput(strings.Join(path, ".")))
	case len(path) == 1:
		return r.define(configPlace{key: "peers"}, "peers")
	case len(path) > 2:
		return dottedPeerName(path[1:])
	}
	name := path[1]
	if err := r.addPeer(name); err != nil {
		return err
	}
	return r.define(configPlace{peer: name}, "peers."+quoteInput(name))
}

func (r *configReader) addPeer(name string) error {
	if err := checkPeerName(name); err != nil {
		return fmt.Errorf("peers: %w", err)
	}
	if r.cfg.Peers == nil {
		r.cfg.Peers = map[string]PeerConfig{}
	}
	if _, known := r.cfg.Peers[name]; !known {
		r.cfg.Peers[name] = PeerConfig{}
	}
	return nil
}

func (r *configReader) setPeerField(name, key string, value *unstable.Node) error {
	if err := r.addPeer(name); err != nil {
		return err
	}
	pc := r.cfg.Peers[name]
	err := r.setField(configPlace{name, key}, pc.fields(), value)
	if err == nil {
		// Checking after each key puts the error on the line that caused it.
		err = pc.validate()
	}
	if err != nil {
		return fmt.Errorf("peers.%s: %w", quoteInput(name), err)
	}
	r.cfg.Peers[name] = pc
	return nil
}

func (r *configReader) setField(place configPlace, fields []configField, value *unstable.Node) error {
	field, known := findField(fields, place.key)
	if !known {
		return unknownKey(place, fields)
	}
	if err := r.define(configPlace{place.peer, field.key}, field.key); err != nil {
		return err
	}
	return field.set(value)
}

func (r *configReader) define(place configPlace, name string) error {
	if first, again := r.defined[place]; again {
		return fmt.Errorf("%s is already set on line %d; keep one of the two", name, r.lineAt(first))
	}
	r.defined[place] = r.at
	return nil
}
