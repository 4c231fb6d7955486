package loop

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/pelletier/go-toml/v2/unstable"
)

// How each type of value is written, to follow "must be".
const (
	countForm    = "a whole number with no quotes, commas or points, such as 10000"
	durationForm = `a number and a unit (ms, s, m or h) in quotes, such as "250ms", "1.5s" or "1h30m"`
	flagForm     = "true or false, in lower case with no quotes"
	evictionForm = `"tiered" or "balanced", in quotes`
	addrsForm    = `a list of addresses in quotes, such as ["192.0.2.1:6379", "192.0.2.2:6379"]`
)

// A configField stores the value of one key of a file.
type configField struct {
	key, form string
	// store returns errWrongForm if it has nothing more exact to say.
	store func(value *unstable.Node) error
}

var errWrongForm = errors.New("wrong form")

func (f configField) set(value *unstable.Node) error {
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
		return quoteInput(string(value.Data))
	}
	// Numbers, booleans and dates hold nothing that needs escaping.
	return strings.ReplaceAll(quoteInput(string(value.Data)), `"`, "")
}

func findField(fields []configField, key string) (configField, bool) {
	for _, f := range fields {
		if strings.EqualFold(f.key, key) {
			return f, true
		}
	}
	return configField{}, false
}

func (c *Config) fields() []configField {
	fields := countFields(c.counts())
	for _, s := range c.durations() {
		fields = append(fields, durationField(s))
	}
	return append(fields, configField{"eviction", evictionForm, c.storeEviction})
}

func (pc *PeerConfig) fields() []configField {
	return append(countFields(pc.counts()),
		configField{"addrs", addrsForm, pc.storeAddrs},
		flagField("pinned", &pc.Pinned),
		flagField("paused", &pc.Paused),
		flagField("pause_on_failure", &pc.PauseOnFailure))
}

func countFields(settings []rangedSetting[int]) []configField {
	var fields []configField
	for _, s := range settings {
		fields = append(fields, configField{s.key, countForm, func(value *unstable.Node) error {
			if value.Kind != unstable.Integer {
				return errWrongForm
			}
			// The parser has checked the syntax, which is a subset of Go's.
			n, err := strconv.ParseInt(string(value.Data), 0, strconv.IntSize)
			if err != nil {
				return s.outOfRange(describeValue(value))
			}
			*s.value = int(n)
			return checkRanges(s)
		}})
	}
	return fields
}

func durationField(s rangedSetting[time.Duration]) configField {
	return configField{s.key, durationForm, func(value *unstable.Node) error {
		// A bare 0 parses, and means the same in every unit.
		text := string(value.Data)
		d, err := time.ParseDuration(text)
		switch {
		case err == nil:
			*s.value = d
			return checkRanges(s)
		case isDuration(text + "s"):
			return fmt.Errorf("%s is %s, which has no unit; write %s for seconds or %s for milliseconds",
				s.key, describeValue(value), quoteInput(text+"s"), quoteInput(text+"ms"))
		case isDuration(strings.ReplaceAll(text, ",", ".")):
			return fmt.Errorf(`%s is %s, which has a comma; write a fraction with a point, as in "1.5s", and thousands with no separator`,
				s.key, describeValue(value))
		}
		return errWrongForm
	}}
}

func isDuration(text string) bool {
	_, err := time.ParseDuration(text)
	return err == nil
}

func flagField(key string, flag *bool) configField {
	return configField{key, flagForm, func(value *unstable.Node) error {
		if value.Kind != unstable.Bool {
			return errWrongForm
		}
		*flag = string(value.Data) == "true"
		return nil
	}}
}

func (c *Config) storeEviction(value *unstable.Node) error {
	if value.Kind != unstable.String {
		return errWrongForm
	}
	c.Eviction = strings.ToLower(string(value.Data))
	if checkEviction(c.Eviction) != nil {
		return checkEviction(string(value.Data)) // repeats the value as it was typed
	}
	return nil
}

func (pc *PeerConfig) storeAddrs(value *unstable.Node) error {
	if value.Kind != unstable.Array {
		return errWrongForm
	}
	for items := value.Children(); items.Next(); {
		item := items.Node()
		if item.Kind != unstable.String {
			return fmt.Errorf("addrs holds %s; it must be %s", describeValue(item), addrsForm)
		}
		pc.Addrs = append(pc.Addrs, string(item.Data))
	}
	return nil
}
