package main

import (
	"fmt"
	"os"
	"strings"
)

// A markdownPage has a place for each row's figures, between two comments.
type markdownPage string

func (p markdownPage) split(row string) (before, after string, err error) {
	opening, closing := "<!-- row "+row+" -->\n", "<!-- end "+row+" -->\n"
	before, rest, _ := strings.Cut(string(p), opening)
	_, after, found := strings.Cut(rest, closing)
	if !found {
		return "", "", fmt.Errorf("no place for the row %s; add the lines %q and %q", row, strings.TrimSpace(opening), strings.TrimSpace(closing))
	}
	return before + opening, closing + after, nil
}

// checkPage makes sure that file has a place for each of the rows.
func checkPage(file string, chosen []row) error {
	text, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	for _, r := range chosen {
		if _, _, err := markdownPage(text).split(r.name); err != nil {
			return fmt.Errorf("%s: %w", file, err)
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
	before, after, err := markdownPage(text).split(r.name)
	if err != nil {
		return err
	}
	return os.WriteFile(file, []byte(before+r.markdown(s)+after), 0o666)
}
