package main

import (
	"fmt"
	"os"
	"regexp"
	"strings"
)

// A markdownPage has two kinds of place for a row's figures, and a row may have both: its
// lines in the table of ratios, and a block between two comments.
type markdownPage string

// ratioLines matches a row's lines, whose last cell names it.
func ratioLines(row string) *regexp.Regexp {
	return regexp.MustCompile("(?m)(^\\|.*\\| `" + regexp.QuoteMeta(row) + "`[^|\n]*\\|\n)+")
}

func block(row string) *regexp.Regexp {
	return regexp.MustCompile(fmt.Sprintf("(?s)<!-- row %s -->\n.*<!-- end %[1]s -->\n", regexp.QuoteMeta(row)))
}

func (p markdownPage) has(place *regexp.Regexp) bool { return place.MatchString(string(p)) }

// checkPage makes sure that file has a place for each of the rows.
func checkPage(file string, chosen []row) error {
	text, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	for _, r := range chosen {
		if p := markdownPage(text); !p.has(block(r.name)) && !p.has(ratioLines(r.name)) {
			return fmt.Errorf("%s: no place for the row %s; end a line of the ratios with \"| `%[2]s` |\", "+
				`or add the lines "<!-- row %[2]s -->" and "<!-- end %[2]s -->"`, file, r.name)
		}
	}
	return nil
}

// updatePage replaces one row's figures in file, and leaves the rest as it is.
func updatePage(file string, r result, s settings) error {
	text, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	p := markdownPage(text)
	figures := fmt.Sprintf("<!-- row %s -->\n%s<!-- end %[1]s -->\n", r.name, r.markdown(s, !p.has(ratioLines(r.name))))
	text = ratioLines(r.name).ReplaceAllLiteral(text, []byte(r.ratioTable(s, !p.has(block(r.name)))))
	return os.WriteFile(file, block(r.name).ReplaceAllLiteral(text, []byte(figures)), 0o666)
}

// ratioTable returns r's lines in the table of ratios. Only the first names the work.
func (r result) ratioTable(s settings, withMedians bool) string {
	var text strings.Builder
	work := r.title
	for _, t := range r.targets {
		o, medians := r.judge(t), "below"
		if o.rival == "" {
			continue
		}
		if median := func(name string) string { return o.unit.format(summarize(r.values(name, o.unit)).Center) }; withMedians {
			medians = median(o.subject) + ", " + median(o.rival)
		}
		fmt.Fprintf(&text, "| %s | %s: %s over %s | %s | %s | `%s`, %s |\n",
			work, headings[o.unit], o.subject, o.rival, withSpread(o.Summary, formatRatio), medians, r.name, r.method(s))
		work = ""
	}
	return text.String()
}
