package inspect

import (
	"fmt"
	"html/template"
	"path"
	"strconv"
	"strings"
	"time"
	"unicode"
)

// These bound the characters of a name or an error: in a list, and on its peer's own page, which
// has room for the longest name. The JSON has them whole.
const maxListed, maxShown = 300, 4096

var formats = template.FuncMap{
	"int":      number[int],
	"uint":     number[uint64],
	"duration": duration,
	"ago":      ago,
	"isLately": func(age time.Duration) bool { return age < lately },
	"rate":     rate,
	"site":     shortSite,
	"text":     visible,
	"whole":    func(text string) string { return visibleUpTo(text, maxShown) },
	"clock":    func(t time.Time) string { return t.Format("15:04:05 MST") },
	"sentence": func(text string) string { return strings.ToUpper(text[:1]) + text[1:] + "." },
}

// number groups the digits of a count.
func number[N int | uint64](n N) string {
	digits := fmt.Sprint(n)
	for i := len(digits) - 3; i > 0; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}

func counted[N int | uint64](n N, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return number(n) + " " + many
}

func rate(perSecond float64) string {
	if perSecond < 10 {
		return fmt.Sprintf("%.2g/s", perSecond)
	}
	return number(int(perSecond+0.5)) + "/s"
}

// duration keeps two or three digits.
func duration(d time.Duration) string {
	switch {
	case d < time.Millisecond:
		return fmt.Sprintf("%d µs", d.Microseconds())
	case d < time.Second:
		return fmt.Sprintf("%d ms", d.Milliseconds())
	case d < time.Minute:
		return fmt.Sprintf("%.3g s", d.Truncate(100*time.Millisecond).Seconds())
	case d < time.Hour:
		return strings.TrimSuffix(fmt.Sprintf("%d min %d s", d/time.Minute, d%time.Minute/time.Second), " 0 s")
	}
	return strings.TrimSuffix(fmt.Sprintf("%d h %d min", d/time.Hour, d%time.Hour/time.Minute), " 0 min")
}

func ago(age time.Duration) string {
	if age < time.Second {
		return "just now"
	}
	return duration(age.Truncate(time.Second)) + " ago"
}

// from is the part of a note that gives a call site, if there is one.
func from(site string) string {
	if site == "" {
		return ""
	}
	return ", from " + shortSite(site)
}

// shortSite keeps the last folder of a call site.
func shortSite(site string) string {
	folder, file := path.Split(site)
	return path.Join(path.Base(folder), file)
}

// visible spells out the characters that would hide or reorder the text around them.
func visible(text string) string { return visibleUpTo(text, maxListed) }

func visibleUpTo(text string, most int) string {
	var b strings.Builder
	for i, r := range []rune(text) {
		switch {
		case i == most:
			return b.String() + "…"
		case unicode.IsGraphic(r):
			b.WriteRune(r)
		default:
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return b.String()
}
