package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/berth/berth/loop"
)

// directory is the rendezvous server's peer name, which no node can have.
const directory = "(rendezvous)"

var errNameTaken = errors.New("another node has that name")

// join connects to the rendezvous server. The loop never evicts that connection,
// and makes it again if it breaks.
func (n *node) join(ctx context.Context) error {
	contact := loop.Contact{Addrs: []string{n.rendezvous}, LocalAddr: n.localAddr, Handshake: n.register}
	if err := n.SetPeer(ctx, directory, loop.PeerConfig{Contact: &contact, Min: 1, Pinned: true}); err != nil {
		return err
	}
	// Once a node can find itself, so can the others.
	public, err := n.ask(ctx, "find", n.name)
	if err == nil {
		n.log.Printf("joined as %s, seen at %s", n.name, public)
	}
	return err
}

func (n *node) register(_ context.Context, link loop.Link) (loop.Link, error) {
	if err := writeLine(link.Conn, n.name); err != nil {
		return link, err
	}
	answer, err := readLine(link.Conn, startSession(&link))
	switch {
	case err != nil, answer == "welcome":
		return link, err
	case answer == "taken":
		return link, loop.Permanent(errNameTaken)
	}
	return link, loop.Permanent(fmt.Errorf("%s is not a rendezvous server: it said %.80q", n.rendezvous, answer))
}

// ask sends "find" or "call", and returns peer's public address.
func (n *node) ask(ctx context.Context, verb, peer string) (string, error) {
	c, err := n.Checkout(ctx, directory)
	if err != nil {
		return "", err
	}
	defer c.Close()
	var answer string
	for err = writeLine(c, verb, peer); err == nil && answer == ""; {
		err = readLines(c, func(line string) {
			if !n.takeCall(line) {
				answer = line
			}
		})
	}
	if err != nil {
		return "", err
	}
	c.Release()
	if addr, found := strings.CutPrefix(answer, "at "); found && isAddress(addr) {
		return addr, nil
	}
	return "", loop.Permanent(errUnknownPeer)
}

// takeCall starts this end of a punch, if line asks for one.
func (n *node) takeCall(line string) bool {
	words := strings.Fields(line)
	if len(words) != 3 || words[0] != "punch" || checkName(words[1]) != nil || !isAddress(words[2]) {
		return false
	}
	go func() {
		// The loop's connect_timeout bounds this, and stopping the loop ends it.
		c, err := n.punch(context.Background(), words[1], words[2])
		if err == nil {
			c.Release()
		} else if !errors.Is(err, loop.ErrClosed) {
			n.log.Printf("missed a call from %s: %v", words[1], err)
		}
	}()
	return true
}
