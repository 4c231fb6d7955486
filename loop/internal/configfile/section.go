package configfile

// A Table is the settings of one table of a section.
type Table[T any] struct {
	// CheckName may refuse a table's name.
	CheckName func(name string) error
	Fields    func(*T) []Field
	// Check runs after each key, which puts its error on the line that caused it.
	Check func(T) error
}

// Section returns a section whose tables are stored in *tables, which it makes at the first.
func (t Table[T]) Section(name, noun string, tables *map[string]T) Section {
	return Section{
		name: name, noun: noun, keys: t.Fields(new(T)),
		add: func(name string) error {
			if *tables == nil {
				*tables = map[string]T{}
			}
			(*tables)[name] = *new(T)
			return t.CheckName(name)
		},
		edit: func(name string, edit func([]Field) error) error {
			table := (*tables)[name]
			if err := edit(t.Fields(&table)); err != nil {
				return err
			}
			(*tables)[name] = table
			return t.Check(table)
		},
	}
}

// A Section is a family of tables with names of the user's, such as [peers."name"].
type Section struct {
	// name is "peers", say, and noun is then "peer".
	name, noun string
	// keys lists the keys of a table, for error messages.
	keys []Field
	// add is called at the first mention of a table.
	add func(name string) error
	// edit calls its argument with the fields of a table that has been added.
	edit func(name string, edit func([]Field) error) error
}
