package configfile

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/pelletier/go-toml/v2/unstable"

	"github.com/berth/berth/loop/internal/redact"
)

// How each type of value is written, to follow "must be".
const (
	countForm    = "a whole number with no quotes, commas or points, such as 10000"
	durationForm = `a number and a unit (ms, s, m or h) in quotes, such as "250ms", "1.5s" or "1h30m"`
	flagForm     = "true or false, in lower case with no quotes"
)

// A Field stores the value of one key of a file.
type Field struct {
	key, form string
	// store returns errWrongForm if it has nothing more exact to say.
	store func(value *unstable.Node) error
}

var errWrongForm = errors.New("wrong form")

func (f Field) set(value *unstable.Node) error {
	err := f.store(value)
	if err == errWrongForm {
		return fmt.Errorf("%s is %s; it must be %s", f.key, describeValue(value), f.form)
	}
	return err
}

func describeValue(value *unstable.Node) string {
	switch value.Kind {
	case unstable.Array:
		return "a list"
	case unstable.InlineTable:
		return "a table"
	case unstable.String:
		return redact.Quote(string(value.Data))
	}
	// Numbers, booleans and dates hold nothing that needs escaping.
	return strings.ReplaceAll(redact.Quote(string(value.Data)), `"`, "")
}

func findField(fields []Field, key string) (Field, bool) {
	for _, f := range fields {
		if strings.EqualFold(f.key, key) {
			return f, true
		}
	}
	return Field{}, false
}

// Counts returns a field for each whole number.
func Counts(settings []Range[int]) []Field {
	var fields []Field
	for _, s := range settings {
		fields = append(fields, Field{s.key, countForm, func(value *unstable.Node) error {
			if value.Kind != unstable.Integer {
				return errWrongForm
			}
			// The parser has checked the syntax, which is a subset of Go's.
			n, err := strconv.ParseInt(string(value.Data), 0, strconv.IntSize)
			if err != nil {
				return s.outOfRange(describeValue(value))
			}
			*s.value = int(n)
			return CheckRanges(s)
		}})
	}
	return fields
}

// Durations returns a field for each duration, such as "30s".
func Durations(settings []Range[time.Duration]) []Field {
	var fields []Field
	for _, s := range settings {
		fields = append(fields, duration(s))
	}
	return fields
}

func duration(s Range[time.Duration]) Field {
	return Field{s.key, durationForm, func(value *unstable.Node) error {
		// A bare 0 parses, and means the same in every unit.
		text := string(value.Data)
		d, err := time.ParseDuration(text)
		switch {
		case err == nil:
			*s.value = d
			return CheckRanges(s)
		case isDuration(text + "s"):
			return fmt.Errorf("%s is %s, which has no unit; write %s for seconds or %s for milliseconds",
				s.key, describeValue(value), redact.Quote(text+"s"), redact.Quote(text+"ms"))
		}
		return errWrongForm
	}}
}

func isDuration(text string) bool {
	_, err := time.ParseDuration(text)
	return err == nil
}

// Flag returns the field of a boolean.
func Flag(key string, flag *bool) Field {
	return Field{key, flagForm, func(value *unstable.Node) error {
		if value.Kind != unstable.Bool {
			return errWrongForm
		}
		*flag = string(value.Data) == "true"
		return nil
	}}
}

// Text returns the field of a string. form says how to write it, after "must be".
func Text(key, form string, store func(string) error) Field {
	return Field{key, form, func(value *unstable.Node) error {
		if value.Kind != unstable.String {
			return errWrongForm
		}
		return store(string(value.Data))
	}}
}

// List returns the field of a list of strings. form says how to write it, after "must be".
// An empty list is stored as an empty slice, not as nil.
func List(key, form string, list *[]string) Field {
	return Field{key, form, func(value *unstable.Node) error {
		if value.Kind != unstable.Array {
			return errWrongForm
		}
		*list = []string{}
		for items := value.Children(); items.Next(); {
			item := items.Node()
			if item.Kind != unstable.String {
				return fmt.Errorf("%s holds %s; it must be %s", key, describeValue(item), form)
			}
			*list = append(*list, string(item.Data))
		}
		return nil
	}}
}
