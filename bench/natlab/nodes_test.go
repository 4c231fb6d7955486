//go:build natlab && linux

package natlab

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
)

// A process is a program that is running on one of a lab's hosts.
type process struct {
	*lab
	name   string
	input  io.Writer
	output chan string
	// unread holds the lines that no expectation has matched.
	unread []string
}

// start runs the p2p example.
func (l *lab) start(host string, args ...string) *process {
	return l.run(host, os.Getenv(exampleVar), args...)
}

func (l *lab) run(host, program string, args ...string) *process {
	cmd := l.command(host, append([]string{program}, args...)...)
	input, err := cmd.StdinPipe()
	l.check(err)
	output, err := cmd.StdoutPipe()
	l.check(err)
	cmd.Stderr = cmd.Stdout
	l.check(cmd.Start())
	l.t.Cleanup(func() { _ = cmd.Wait() }) // the end of the test has killed it
	p := &process{lab: l, name: host, input: input, output: make(chan string, 4096)}
	go func() {
		defer close(p.output)
		for lines := bufio.NewScanner(output); lines.Scan(); {
			p.output <- lines.Text()
		}
	}()
	return p
}

// rendezvous starts the server, and returns a function that starts a node.
func (l *lab) rendezvous() func(host string, flags ...string) *process {
	server := strings.Fields(l.start("rv", "rendezvous", "-listen", publicRV+":7400").expect("rendezvous on"))[2]
	return func(host string, flags ...string) *process {
		p := l.start(host, append([]string{"node", "-rendezvous", server, "-listen", "0.0.0.0:0"}, flags...)...)
		joined := p.expect(`joined as \w+, seen at ` + map[string]string{"a": publicA, "b": publicB, "rv": publicRV}[host] + ":")
		p.name = strings.TrimSuffix(strings.Fields(joined)[2], ",")
		return p
	}
}

func (p *process) say(peer, text string) {
	_, err := fmt.Fprintln(p.input, peer, text)
	p.check(err)
}

// expect consumes the first line that matches pattern, and returns it.
func (p *process) expect(pattern string) string {
	p.t.Helper()
	matches := regexp.MustCompile(pattern).MatchString
	for {
		if i := slices.IndexFunc(p.unread, matches); i >= 0 {
			line := p.unread[i]
			p.unread = slices.Delete(p.unread, i, i+1)
			return line
		}
		line, running := <-p.output
		if !running {
			p.t.Fatalf("%s never printed %q, only:\n%s", p.name, pattern, strings.Join(p.unread, "\n"))
		}
		p.unread = append(p.unread, line)
	}
}

// sent returns the line that reports the next message, which must have gone over
// a connection of that kind.
func (p *process) sent(peer, kind string) string {
	p.t.Helper()
	line := p.expect("^(not )?sent to")
	if !strings.HasPrefix(line, "sent to "+peer+" over "+kind) {
		p.t.Fatalf("%s wanted a %s connection to %s: %s", p.name, kind, peer, line)
	}
	return line
}

// tell sends text and sees it arrive.
func (p *process) tell(to *process, kind, text string) string {
	p.t.Helper()
	p.say(to.name, text)
	line := p.sent(to.name, kind)
	to.expect(fmt.Sprintf("^%s says %q", p.name, text))
	return line
}
