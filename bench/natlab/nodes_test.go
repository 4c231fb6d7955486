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

const rendezvousAddr = publicRV + ":7400"

// A process is the p2p example, running on one of a lab's hosts.
type process struct {
	*lab
	name   string
	input  io.Writer
	output chan string
	// unread holds the lines that no expectation has matched.
	unread []string
}

func (l *lab) start(host, name string, args ...string) *process {
	cmd := l.command(host, append([]string{os.Getenv(exampleVar)}, args...)...)
	input, err := cmd.StdinPipe()
	l.check(err)
	output, err := cmd.StdoutPipe()
	l.check(err)
	cmd.Stderr = cmd.Stdout
	l.check(cmd.Start())
	l.t.Cleanup(func() { _ = cmd.Wait() }) // the end of the test has killed it
	p := &process{lab: l, name: name, input: input, output: make(chan string, 4096)}
	go func() {
		defer close(p.output)
		for lines := bufio.NewScanner(output); lines.Scan(); {
			p.output <- lines.Text()
		}
	}()
	return p
}

func (l *lab) rendezvous() {
	l.start("rv", "rendezvous", "rendezvous", "-listen", rendezvousAddr).expect("rendezvous on")
}

func (l *lab) node(host, name string, flags ...string) *process {
	args := []string{"node", "-name", name, "-rendezvous", rendezvousAddr, "-listen", "0.0.0.0:0"}
	p := l.start(host, name, append(args, flags...)...)
	p.expect(`joined as \S+ seen at ` + map[string]string{"a": publicA, "b": publicB, "rv": publicRV}[host] + ":")
	return p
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
