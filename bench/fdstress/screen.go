package main

import (
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	redrawEvery = 100 * time.Millisecond
	// maxPlainLines bounds the progress lines of a long run in a log.
	maxPlainLines = 20
	barWidth      = 12

	bold, red, green, yellow = "1", "1;31", "1;32", "1;33"
	eraseLine                = "\r\x1b[K"
)

// A screen writes for a person: with a live line and colour on a terminal, and
// in plain ASCII lines anywhere else.
type screen struct {
	file         *os.File
	live, colour bool
	// phase and step say which progress was shown last.
	phase string
	step  time.Duration
}

func newScreen(file *os.File) *screen {
	s := &screen{file: file}
	s.live = s.width() > 0 && os.Getenv("TERM") != "dumb"
	s.colour = s.live && os.Getenv("NO_COLOR") == ""
	return s
}

// width is zero unless the file is a terminal.
func (s *screen) width() int {
	size, err := unix.IoctlGetWinsize(int(s.file.Fd()), unix.TIOCGWINSZ)
	if err != nil {
		return 0
	}
	return int(size.Col)
}

func (s *screen) styled(style, text string) string {
	if !s.colour {
		return text
	}
	return "\x1b[" + style + "m" + text + "\x1b[0m"
}

func (s *screen) line(format string, args ...any) {
	fmt.Fprintln(s.file, printable(fmt.Sprintf(format, args...)))
}

func (s *screen) heading(format string, args ...any) {
	fmt.Fprintln(s.file, s.styled(bold, fmt.Sprintf(format, args...)))
}

func (s *screen) row(label, figure, format string, args ...any) {
	text := fmt.Sprintf("  %-17s%s  %s", label, s.styled(bold, fmt.Sprintf("%9s", figure)), printable(fmt.Sprintf(format, args...)))
	fmt.Fprintln(s.file, strings.TrimRight(text, " "))
}

func (s *screen) verdict(v verdict, passed string) {
	for _, fault := range v.Faults {
		fmt.Fprintf(s.file, "%s  %s\n", s.styled(red, "FAIL"), printable(fault))
	}
	if v.Interrupted {
		fmt.Fprintf(s.file, "%s  The figures cover the time until then.\n", s.styled(yellow, "INTERRUPTED"))
	}
	if v.Passed {
		fmt.Fprintf(s.file, "%s  %s\n", s.styled(green, "PASS"), passed)
	}
}

// progress redraws the live line on a terminal. Elsewhere it prints at most one
// line a second, and about maxPlainLines in all.
func (s *screen) progress(phase string, elapsed, total time.Duration, status string) {
	if s.live {
		s.phase = phase
		done := int(min(barWidth*elapsed.Seconds()/total.Seconds()+0.5, barWidth))
		bar := strings.Repeat("━", done) + strings.Repeat("·", barWidth-done)
		text := []rune(fmt.Sprintf("%-5s %s %.1fs  %s", phase, bar, elapsed.Seconds(), status))
		// A line that wrapped could not be drawn over.
		fmt.Fprint(s.file, eraseLine, string(text[:min(len(text), max(s.width()-1, 0))]))
		return
	}
	step := elapsed / max(total/maxPlainLines, time.Second).Truncate(time.Second)
	if step > 0 && (phase != s.phase || step > s.step) {
		s.phase, s.step = phase, step
		s.line("%-5s %3.0fs  %s", phase, elapsed.Seconds(), status)
	}
}

func (s *screen) endProgress() {
	if s.live {
		fmt.Fprint(s.file, eraseLine)
	} else if s.phase != "" {
		s.line("")
	}
}
